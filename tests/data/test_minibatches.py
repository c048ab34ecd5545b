import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfrl.data.minibatches import plan_minibatches
from tfrl.data.padding import bucket
from tfrl.distributed import Communicator


@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(1, 12))
def test_each_pass_uses_every_valid_step_once(lengths, size):
    mask = np.arange(9) < np.array(lengths)[:, None]
    plan = plan_minibatches(mask, 2, size, False, len(lengths), np.random.default_rng(0), Communicator())
    for indices, counts in zip(
        plan.indices[:, : plan.minibatch_count], plan.valid_steps[:, : plan.minibatch_count], strict=True
    ):
        assert sorted(indices[indices >= 0]) == list(np.flatnonzero(mask))
        assert list(counts) == list((indices >= 0).sum(1)) and 0 < counts.min() <= counts.max() <= size


@given(st.integers(1, 300))
def test_padded_lengths_are_few_and_waste_little(base):
    sizes = range(base, 20 * base)
    assert all(size <= bucket(size, base) <= 1.5 * size for size in sizes)
    assert len({bucket(size, base) for size in sizes}) <= 10
