"""Checkpoints of format 1, brought up to the present format. `tfrl.config.stored` does the same for settings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.config.stored import upgraded_settings
from tfrl.envs.images import VECTOR, guess_layout
from tfrl.envs.spaces import float32_resolution


def upgrade_sections(sections: dict[str, Any], version: int) -> dict[str, Any]:
    """Everything but the weights, which `upgrade_weights` can place only among a trainer's."""
    if "manifest" in sections:
        sections["manifest"]["format_version"] = version
    if version >= 2:
        return sections
    if manifest := sections.get("manifest"):
        manifest["settings"] = upgraded_settings(manifest["settings"], version)
        for part in manifest["spaces"]["observations"].values():
            if (layout := _format_1_layout(part)) != VECTOR:
                part["image_layout"] = layout
    for environment in sections.get("training", {}).get("environments", ()):
        log = environment["log"]
        unknown = {"checksums": np.full(log["length"], -1), "rewards": np.full(log["length"], np.nan)}
        log["pieces"] = [{"actions": actions} | unknown for actions in log.pop("actions")]
    return sections


def upgrade_weights(sections: dict[str, Any], variables: Callable[..., dict[str, Any]], policy: Any) -> None:
    """Rename the weights in `sections`, and add the later ones with the values that act as format 1 did.

    `variables(without)` names a trainer's variables as if it lacked those in `without`.
    """
    if sections["manifest"]["format_version"] >= 2:
        return
    new_names = {id(variable): name for name, variable in variables().items()}
    scale, scalers = getattr(policy.head, "action_scale", None), policy.preprocessor.scalers.values()
    later = [scale, *(scaler.tops for scaler in scalers)]
    renamed = {name: new_names[id(variable)] for name, variable in variables(later).items()}
    weights = {renamed.get(name, name): value for name, value in sections["model"]["weights"].items()}
    for optimizer in sections.get("training", {}).get("optimizers", {}).values():
        optimizer["trains"] = [renamed.get(name, name) for name in optimizer["trains"]]
    if scale is not None:  # outputs were in the environment's units
        weights[new_names[id(scale)]] = np.outer([0, 1], np.ones(scale.shape[1])).astype(np.float32)
    for scaler in scalers:  # images were scaled by their declared range
        weights[new_names[id(scaler.tops)]] = np.full(scaler.tops.shape, scaler.declared_top, np.float32)
    if (normalizer := policy.preprocessor.normalizer) is not None:  # variances were used with 1e-8 added
        name = new_names[id(normalizer.moments)]
        if name in weights and weights[name].shape == normalizer.moments.shape:
            count, mean, variance = weights[name]
            variance = variance + 1e-8
            # Statistics came from float32 values, so what float32 cannot resolve is a constant.
            weights[name] = np.stack([count, mean, np.where(np.sqrt(variance) < float32_resolution(mean), 0, variance)])
    sections["model"]["weights"] = weights


def image_layout_setting(manifest: dict[str, Any]) -> list[str] | None:
    """The `image_layout` that gives a checkpoint's images their layouts, or `None` where it need not be set."""
    parts = manifest["spaces"]["observations"].values()
    arrays = [part for part in parts if _may_be_image(part)]
    layouts = [part.get("image_layout", VECTOR) for part in arrays]
    return None if layouts == [guess_layout(tuple(part["shape"])) for part in arrays] else layouts


def _may_be_image(part: dict[str, Any]) -> bool:
    return part["dtype"] == "uint8" and len(part["shape"]) >= 2 and "counts" not in part


def _format_1_layout(part: dict[str, Any]) -> str:
    shape = part["shape"]
    if not _may_be_image(part) or len(shape) > 4 or sorted(shape)[-2] < 3:
        return VECTOR
    if len(shape) == 3:
        return "chw" if shape[0] < min(shape[1:]) else "hwc"
    return "hw" if len(shape) == 2 else "chwc"
