import keras
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.support.envs import Noise
from tests.support.trainers import iterate, small
from tfrl.envs.images import guess_layout


def seeing(*shape):
    return lambda: Noise(spaces.Box(0, 255, shape, np.uint8))


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((84, 84), "hw"),
        ((210, 160, 3), "hwc"),
        ((3, 210, 160), "chw"),
        ((4, 84, 84), "chw"),
        ((6, 7, 12), "hwc"),
        ((12, 6, 7), "chw"),
        ((9, 5, 3), "hwc"),
        ((4, 84, 84, 3), "chwc"),
        ((4, 3, 84, 84), "cchw"),
        ((4, 128), "vector"),
        ((2, 2, 3), "vector"),
    ],
)
def test_height_and_width_are_found_in_common_shapes(shape, layout):
    assert guess_layout(shape) == layout


@given(st.lists(st.integers(1, 200), min_size=1, max_size=5))
def test_any_shape_gets_a_layout_that_fits_it(shape):
    layout = guess_layout(tuple(shape))
    assert layout == "vector" or (len(layout) == len(shape) and shape[layout.index("h")] >= 3)


def test_the_layout_can_be_set_and_is_shown_at_the_start(capsys):
    trainer = small("VPG", seeing(6, 7, 12), image_layout="CHW", verbose=1)
    iterate(trainer)
    assert "(6, 7, 12) is read as chw (height 7, width 12, channels 6)" in capsys.readouterr().out
    assert trainer.policy.trainable_weights[0].shape == (3, 3, 6, 16)
    trainer.save("snapshot")
    with pytest.raises(tfrl.UsageError, match=r"image_layout=\['chw'\]"):
        small("VPG", seeing(6, 7, 12)).restore("snapshot")


def test_a_layout_that_does_not_fit_is_refused():
    with pytest.raises(tfrl.UsageError, match="does not fit observation, of shape .* Give one of hwc, chw, vector"):
        small("VPG", seeing(6, 7, 12), image_layout="hw")


def test_kerass_channels_first_option_changes_nothing():
    image = np.arange(6 * 7 * 3, dtype=np.uint8).reshape(6, 7, 3)
    usual = small("VPG", seeing(6, 7, 3)).predict(image)[0]
    keras.config.set_image_data_format("channels_first")
    try:
        assert small("VPG", seeing(6, 7, 3)).predict(image)[0] == usual
    finally:
        keras.config.set_image_data_format("channels_last")


def test_the_pixel_model_has_the_originals_1280_features():
    trainer = small("VPG", seeing(60, 80, 3), image_size=(30, 40), image_model="small")
    assert trainer.policy.torso.hidden_layers[0].kernel.shape == (1280, 4)
