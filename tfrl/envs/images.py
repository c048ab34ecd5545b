"""Which uint8 arrays are images, and where their height and width are.

A layout has a letter for each axis: `h` for height, `w` for width, and `c` for channels or stacked frames.
"""

from tfrl.common.errors import UsageError

#: The layout of an array that is no image.
VECTOR = "vector"
#: Anything at least this many times as long as it is wide is taken for stacked vectors.
MAX_ASPECT_RATIO = 8
#: The possible layouts for each number of axes, with the usual one first.
LAYOUTS = {2: ("hw",), 3: ("hwc", "chw"), 4: ("chwc", "cchw", "hwcc")}


def guess_layout(shape: tuple[int, ...]) -> str:
    """The layout in which the picture is most nearly square, unless the last axis looks like colours."""

    def sides(layout: str) -> list[int]:
        return sorted(shape[layout.index(letter)] for letter in "hw")

    def aspect_ratio(layout: str) -> float:
        short, long = sides(layout)
        return long / short

    options = LAYOUTS.get(len(shape), ())
    plausible = [layout for layout in options if min(sides(layout)) >= 3 and aspect_ratio(layout) < MAX_ASPECT_RATIO]
    if not plausible:
        return VECTOR
    usual = options[0]
    ends_in_colours = shape[-1] <= 4 and shape[-1] < min(sides(usual))
    return usual if ends_in_colours and usual in plausible else min(plausible, key=aspect_ratio)


def checked_layout(layout: str, name: str, shape: tuple[int, ...]) -> str:
    """A layout that the user gave for the array `name`."""
    layout = layout.lower()
    if layout != VECTOR and sorted(layout) != sorted("hw" + "c" * (len(shape) - 2)):
        raise UsageError(
            f"image_layout={layout} does not fit {name}, of shape {shape}. "
            f"Give one of {', '.join(LAYOUTS.get(len(shape), ()) + (VECTOR,))}."
        )
    return layout
