"""A checkpoint's manifest: what it is a checkpoint of, and whether that fits a trainer."""

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.base import Config
from tfrl.config.stored.agreement import check_agreement
from tfrl.config.stored.encoding import encode_config
from tfrl.envs.identity import check_same_env
from tfrl.envs.images import VECTOR, guess_layout
from tfrl.envs.space_descriptions import describe_spaces
from tfrl.envs.task import Task

Manifest = dict[str, Json]


def make_manifest(trainer_class: type, config: Config, task: Task) -> Manifest:
    return {
        "class": trainer_class.__name__,
        "settings": encode_config(config),
        "spaces": describe_spaces(task),
        "environment": task.description,
    }


def check_fit(
    manifest: Manifest, trainer_class: type, config: Config, task: Task, check_env: bool, run: object
) -> None:
    """Refuse a checkpoint of other spaces, of another algorithm, or with settings that learn something else."""
    for role, ours in describe_spaces(task).items():
        theirs = manifest["spaces"][role]
        if theirs != ours and _without_layouts(theirs) == _without_layouts(ours):
            raise UsageError(
                f"{run} reads its images with other axes. Set image_layout={image_layout_setting(manifest)}."
            )
        if theirs != ours:
            raise UsageError(f"{run} is from other spaces: its {role} are {theirs}, and this trainer's are {ours}.")
        if list(theirs) != list(ours):
            raise UsageError(
                f"{run} has its {role} in the order {list(theirs)}, and this trainer in the order {list(ours)}. "
                "spaces.Dict sorts the keys of a dict, so give it keywords or a list of pairs, in the stored order."
            )
    if manifest["class"] not in [ancestor.__name__ for ancestor in trainer_class.__mro__]:
        raise UsageError(f"{run} was trained by {manifest['class']}, and this is {trainer_class.__name__}.")
    settings = encode_config(config)
    del settings["seed"]  # the trainer adopts the stored one
    del settings["image_layout"]  # the layouts themselves are equal
    check_agreement(manifest["settings"], settings, run, allow_more_envs=True)
    if check_env and "environment" in manifest:
        check_same_env(manifest["environment"], task.description, run)


def image_layout_setting(manifest: Manifest) -> list[str] | None:
    """The `image_layout` that gives a checkpoint's images their layouts, or `None` where it need not be set."""
    arrays = [part for part in manifest["spaces"]["observations"].values() if may_be_image(part)]
    layouts = [part.get("image_layout", VECTOR) for part in arrays]
    return None if layouts == [guess_layout(tuple(part["shape"])) for part in arrays] else layouts


def may_be_image(described_part: Json) -> bool:
    return described_part["dtype"] == "uint8" and len(described_part["shape"]) >= 2 and "counts" not in described_part


def _without_layouts(parts: dict[str, Json]) -> dict[str, Json]:
    return {name: part | {"image_layout": None} for name, part in parts.items()}
