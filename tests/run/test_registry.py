import pytest

from tfrl import Communicator, Scope, UsageError
from tfrl.run.registry import StateMismatch, StateRegistry


class Part:
    def __init__(self, value):
        self.value = value

    def state(self):
        return self.value

    def load_state(self, state):
        self.value = state


class ThreeRanks(Communicator):
    size = 3


def test_a_stored_state_is_dealt_out_by_its_scope():
    registry = StateRegistry(ThreeRanks(), num_envs=5)
    for scope in Scope:
        registry.add(scope.name, Part(None), scope)
    stored = {"SHARED": "all", "PER_RANK": ["first", "second"], "PER_ENVIRONMENT": [0, 1, 2, 3]}
    assert registry.split_by_rank(stored, stored) == [
        {"SHARED": "all", "PER_RANK": "first", "PER_ENVIRONMENT": [0]},
        {"SHARED": "all", "PER_RANK": "second", "PER_ENVIRONMENT": [1, 2]},
        {"SHARED": "all", "PER_RANK": "first", "PER_ENVIRONMENT": [3]},
    ]


def test_inference_takes_only_the_parts_that_it_needs():
    registry = StateRegistry(Communicator(), num_envs=1)
    registry.add("weights", Part(1), Scope.SHARED, for_inference=True)
    registry.add("noise", Part(2), Scope.PER_RANK)
    assert registry.capture() == {"weights": 1, "noise": [2]}
    assert registry.capture_for_inference() == {"weights": 1}


def test_no_part_loads_if_a_later_one_refuses_its_state():
    class Refusing(Part):
        def check_state(self, state):
            raise StateMismatch

    first = Part("old")
    registry = StateRegistry(Communicator(), num_envs=1)
    registry.add("first", first, Scope.SHARED)
    registry.add("second", Refusing("old"), Scope.SHARED)
    with pytest.raises(StateMismatch):
        registry.load({"first": "new", "second": "new"})
    assert first.value == "old"


@pytest.mark.parametrize("name", ["taken", "manifest", "../outside"])
def test_a_name_that_would_overwrite_another_member_is_refused(name):
    registry = StateRegistry(Communicator(), num_envs=1)
    registry.add("taken", Part(1), Scope.SHARED)
    with pytest.raises(UsageError, match="name of its own"):
        registry.add(name, Part(2), Scope.SHARED)
