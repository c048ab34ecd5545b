"""What a trainer says about itself: its summary, and the first lines of a run."""

import dataclasses
import html
import math
from typing import Self

from gymnasium import Space

from tfrl.common.devices import device_name
from tfrl.config.base import Config
from tfrl.config.fields import settings_of
from tfrl.config.stored.encoding import encode_config, encode_setting
from tfrl.envs.spaces import may_be_image
from tfrl.envs.task import Task
from tfrl.models.networks import Network
from tfrl.reporting.history import History


@dataclasses.dataclass(frozen=True)
class Summary:
    title: str
    facts: dict[str, str]

    @classmethod
    def of(cls, title: str, config: Config, task: Task, policy: Network, steps: int, history: History) -> Self:
        weight_count = sum(math.prod(weight.shape) for weight in policy.trainable_weights)
        facts = {
            "steps": f"{steps:,} of {config.total_steps:,}",
            "observations": _brief(task.observation_space),
            "actions": _brief(task.action_space),
            "policy": f"{weight_count:,} weights",
            "settings": _changed_settings(config) or "defaults",
        }
        if images := _image_layouts(task):
            facts["images"] = images
        for label, column in (("training return", "episode/mean_return"), ("evaluation return", "eval/mean_return")):
            if (value := history.latest(column)) is not None:
                facts[label] = f"{value:.1f}"
        return cls(title, facts)

    def as_text(self) -> str:
        return "\n".join([self.title, *(f"  {label:<19}{value}" for label, value in self.facts.items())])

    def as_html(self) -> str:
        left = 'style="text-align: left"'
        rows = [
            f"<tr><th {left}>{label}</th><td {left}>{html.escape(value)}</td></tr>"
            for label, value in self.facts.items()
        ]
        return f"<b>{html.escape(self.title)}</b><table>{''.join(rows)}</table>"


def run_heading(title: str, task: Task, workers: int, steps: int, runtime: str | None, env_processes: str) -> str:
    """The lines with which a run's output begins."""
    heading = f"Training {title}"
    if workers > 1:
        heading += f" with {workers} workers"
    if steps:
        heading += f" from step {steps:,}"
    heading += f", learning on {device_name()}"
    heading += "." if runtime is None else f" and acting through {runtime}."
    if env_processes:
        heading += f"\nThe environments step in {env_processes}."
    if images := _image_layouts(task):
        heading += f"\nImages: {images}. If that is wrong, set image_layout."
    return heading


def _changed_settings(config: Config) -> str:
    known = settings_of(type(config))
    return ", ".join(
        f"{name}={value}"
        for name, value in encode_config(config).items()
        if name != "env" and value != encode_setting(known[name].default)
    )


def _image_layouts(task: Task) -> str:
    """How each observation that could be an image is read, or nothing if there is none."""
    described = []
    for part in task.observations.parts:
        if part.is_image:
            height, width = (part.shape[axis] for axis in part.picture_axes)
            channels = part.size // (height * width)
            reading = f"{part.image_layout} (height {height}, width {width}, channels {channels})"
            described.append(f"{part.name} {part.shape} is read as {reading}")
        elif may_be_image(part.space):
            described.append(f"{part.name} {part.shape} is read as a vector")
    return "; ".join(described)


def _brief(space: Space) -> str:
    text = " ".join(str(space).split())
    if len(text) < 60 or space.shape is None:
        return text
    return f"{type(space).__name__} of shape {space.shape}, {space.dtype}"
