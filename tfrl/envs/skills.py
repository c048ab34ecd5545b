"""Parameterised actions: a choice of skill, and that skill's parameters."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.types import Nested


def is_skill_space(space: spaces.Space) -> bool:
    """Whether `space` is `Tuple(Discrete(K), Tuple(Box, ...))` with K boxes."""
    match getattr(space, "spaces", None):
        case (spaces.Discrete() as choice, spaces.Tuple() as skills):
            return len(skills) == choice.n and all(isinstance(skill, spaces.Box) for skill in skills)
    return False


class OneOfAsTuple(gymnasium.ActionWrapper):
    """Presents `OneOf(a, b, ...)` as `Tuple(Discrete(K), Tuple(a, b, ...))`, which has one shape."""

    def __init__(self, env: gymnasium.Env, one_of: spaces.OneOf) -> None:
        super().__init__(env)
        self.one_of = one_of
        self.action_space = spaces.Tuple((spaces.Discrete(len(one_of)), spaces.Tuple(one_of.spaces)))

    def action(self, action: Nested) -> Nested:
        return as_one_of(action)


def as_one_of(action: Nested) -> Nested:
    """An action of the tuple form as one of the `OneOf`."""
    choice, options = action
    return np.int64(choice), options[choice]


def as_tuple(action: Nested, one_of: spaces.OneOf) -> Nested:
    """An action of the `OneOf`, or a list of them, in the tuple form, with zeros for the options not chosen."""
    if isinstance(action, list):
        return [as_tuple(each, one_of) for each in action]
    choice, value = action
    options = [np.zeros(space.shape or ()) for space in one_of.spaces]
    return choice, tuple(value if index == choice else zeros for index, zeros in enumerate(options))
