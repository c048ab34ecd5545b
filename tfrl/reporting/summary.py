"""What a trainer shows of itself."""

import html
from typing import Any

from tfrl.config.code import record, recorded
from tfrl.config.fields import settings_of
from tfrl.envs.spaces import may_be_image


def facts(trainer: Any) -> dict[str, str]:
    config, history = trainer.config, trainer.history
    known = settings_of(type(config))
    changed = {name: value for name, value in record(config).items() if value != recorded(known[name].default)}
    shown = {
        "steps": f"{trainer.steps:,} of {config.total_steps:,}",
        "observations": _brief(trainer.observation_space),
        "actions": _brief(trainer.action_space),
        "policy": f"{sum(weight.numpy().size for weight in trainer.policy.trainable_weights):,} weights",
        "settings": ", ".join(f"{name}={value}" for name, value in changed.items() if name != "env") or "defaults",
    }
    if images := image_layouts(trainer):
        shown["images"] = images
    for label, column in (("training return", "episode/mean_return"), ("evaluation return", "eval/mean_return")):
        if (value := history.latest(column)) is not None:
            shown[label] = f"{value:.1f}"
    return shown


def image_layouts(trainer: Any) -> str:
    """How each observation that could be an image is read, or nothing if there is none."""
    described = []
    for part in trainer.policy.preprocessor.layout.parts:
        if part.is_image:
            height, width = (part.shape[axis] for axis in part.picture_axes)
            channels = part.size // (height * width)
            reading = f"{part.image_layout} (height {height}, width {width}, channels {channels})"
            described.append(f"{part.name} {part.shape} is read as {reading}")
        elif may_be_image(part.space):
            described.append(f"{part.name} {part.shape} is read as a vector")
    return "; ".join(described)


def as_text(trainer: Any) -> str:
    return "\n".join([trainer.title, *(f"  {label:<19}{value}" for label, value in facts(trainer).items())])


def as_html(trainer: Any) -> str:
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{label}</th><td {left}>{html.escape(value)}</td></tr>"
        for label, value in facts(trainer).items()
    )
    return f"<b>{html.escape(trainer.title)}</b><table>{rows}</table>"


def _brief(space: Any) -> str:
    text = " ".join(str(space).split())
    return (
        text
        if len(text) < 60 or space.shape is None
        else f"{type(space).__name__} of shape {space.shape}, {space.dtype}"
    )
