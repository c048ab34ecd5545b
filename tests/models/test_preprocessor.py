import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tests.support.envs import NESTED_OBSERVATIONS, Counter
from tests.support.trainers import small
from tfrl.distributed import Communicator
from tfrl.envs.spaces import Layout
from tfrl.models.preprocessor import Preprocessor
from tfrl.models.statistics import Normalizer


def test_a_large_offset_costs_no_precision_and_a_constant_becomes_zero():
    normalizer, samples = Normalizer(2), np.float32([[1e6, 0.3], [1e6 + 1, 0.3], [1e6 + 2, 0.3]])
    normalizer.update(samples, Communicator())
    assert np.sqrt(normalizer.moments.numpy()[2, 0]) == pytest.approx(0.8165, abs=1e-4)
    np.testing.assert_allclose(normalizer(samples), [[-1.2247, 0], [0, 0], [1.2247, 0]], atol=1e-4)


@given(st.lists(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=4), min_size=1, max_size=4))
def test_statistics_do_not_depend_on_how_samples_arrive(pieces):
    normalizer, whole = Normalizer(1), np.concatenate(pieces)
    for piece in pieces:
        normalizer.update(np.array(piece)[:, None], Communicator())
    np.testing.assert_allclose(normalizer.moments.numpy()[:, 0], [len(whole), whole.mean(), whole.var()], atol=1e-6)


def test_each_part_of_a_nested_observation_is_prepared_by_its_kind():
    preprocessor = Preprocessor(Layout(NESTED_OBSERVATIONS, "observation"), True, 10.0)
    raw = {
        "camera": np.uint8([0, 255])[:, None, None, None] * np.ones((2, 8, 8, 3), np.uint8),
        "body": (np.float32([1, 3])[:, None, None] * np.ones((2, 2, 2), np.float32), np.array([-1, 1])),
        "flags": np.array([[0, 1], [1, 1]]),
        "dials": np.array([[1, 7], [2, 5]]),
    }
    preprocessor.observe(raw, np.array([True, True]), Communicator())
    ready = preprocessor.prepare(raw)
    np.testing.assert_allclose(ready["camera"][:, 0, 0, 0], [-1, 1], atol=1e-6)
    np.testing.assert_allclose(ready["body"][0][:, 1, 1], [-1, 1], atol=1e-6)
    np.testing.assert_array_equal(ready["body"][1], [[1, 0, 0], [0, 0, 1]])
    np.testing.assert_array_equal(ready["flags"], raw["flags"])
    np.testing.assert_array_equal(ready["dials"], [[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]])


@pytest.mark.parametrize("shape", [(12, 16, 3), (4, 12, 16), (12, 16), (2, 12, 16, 3)])
def test_raw_and_stored_images_are_resized_alike(shape):
    layout = Layout(spaces.Box(0, 255, shape, np.uint8, seed=0), "observation", (6, 4))
    preprocessor, image = Preprocessor(layout, False, None), layout.space.sample()
    stored = layout.parts[0].resize(image)
    assert stored.shape == tuple({12: 6, 16: 4}.get(size, size) for size in shape)
    np.testing.assert_array_equal(preprocessor.prepare(image[None]), preprocessor.prepare(stored[None]))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 10), ({"normalize_observations": False}, 500), ({"normalize_observations": False, "observation_clip": 2}, 2)],
)
def test_observations_are_clipped_without_the_normaliser_only_when_that_is_asked_for(settings, expected):
    assert small("VPG", Counter, **settings).normalize(np.float32([[500]])) == expected


def test_each_channel_is_scaled_by_the_least_full_range_that_holds_what_it_has_shown():
    preprocessor = Preprocessor(Layout(spaces.Box(0, 255, (4, 4, 3), np.uint8), "observation"), True, 10.0)
    images = np.uint8([[0, 8, 200], [1, 3, 0], [255, 255, 255]])[:, None, None] * np.ones((3, 4, 4, 3), np.uint8)
    preprocessor.observe(images, np.array([True, True, False]), Communicator())
    expected = [[-1, 16 / 15 - 1, 400 / 255 - 1], [1, 6 / 15 - 1, -1], [10, 10, 1]]
    np.testing.assert_allclose(preprocessor.prepare(images)[:, 0, 0], expected, atol=1e-6)
