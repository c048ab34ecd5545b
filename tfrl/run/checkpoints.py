"""A trainer's whole state as the sections of a checkpoint, and back."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.common.streams import GlobalGenerators
from tfrl.config.code import check_agreement, name_of, record
from tfrl.config.resolve import ALGORITHMS
from tfrl.envs.identity import check_same_env
from tfrl.envs.spaces import Layout, float32_bounds
from tfrl.run.checkpoint_file import Sections
from tfrl.run.migrations import image_layout_setting, upgrade_weights

#: The sections that hold a policy, and those that training needs.
POLICY = ("manifest", "model")
EVERYTHING = (*POLICY, "training", "replay")


def described(trainer_class: type, config: Any) -> dict[str, Any]:
    """What `config.json` holds: the algorithm as `--algo` takes it, and its settings."""
    name = trainer_class.__name__.lower()
    built_in = name in ALGORITHMS and trainer_class.__module__.startswith("tfrl.")
    return {"algo": name if built_in else name_of(trainer_class)} | record(config)


def capture_policy(trainer: Any) -> Sections:
    manifest = {
        "class": type(trainer).__name__,
        "settings": record(trainer.config),
        "spaces": _spaces(trainer),
        "environment": trainer._pool.description,
        "steps": trainer.steps,
        "iterations": trainer.iterations,
    }
    return {"manifest": manifest, "model": {"weights": trainer._state.weights(), "objects": trainer._objects_state()}}


def capture(trainer: Any) -> Sections:
    """Every rank calls this, and rank 0 gets the state of them all, in the order of the environments."""
    own = trainer._environment_states(), trainer._replay_state(), _process_state(trainer)
    ranks, logbook = trainer.communicator.gather(own), trainer._logbook.state()
    if trainer.communicator.rank:
        return {}
    training = {
        "optimizers": trainer._state.slots(),
        "logbook": logbook,
        "marks": vars(trainer._marks),
        "environments": [state for states, _, _ in ranks for state in states],
        "attributes": [process["attributes"] for _, _, process in ranks],
        "global_generators": [process["global_generators"] for _, _, process in ranks],
        "frozen": trainer._state.frozen(),
    }
    return capture_policy(trainer) | {"training": training, "replay": [ring for _, rings, _ in ranks for ring in rings]}


def restore(trainer: Any, read: Callable[[Iterable[str]], Sections], place: object) -> None:
    """Give a trainer the state that `read` returns on rank 0. Nothing changes unless all of it fits."""
    communicator, shares = trainer.communicator, []

    def read_and_share_out() -> Sections:
        sections = read(POLICY if trainer.inference_only else EVERYTHING)
        _check_fit(trainer, sections["manifest"], place)
        upgrade_weights(sections, trainer._state.variables, trainer.policy)
        if not trainer.inference_only:
            training = sections["training"]
            environments, attributes = training.pop("environments"), training.pop("attributes")
            generators = dict(enumerate(training.pop("global_generators", ())))
            for rank, rings in enumerate(trainer._share_replay(sections.pop("replay"))):
                mine = communicator.share(trainer.config.num_envs, rank)
                shares.append(
                    (
                        environments[mine.start : mine.stop],
                        rings,
                        attributes[rank % len(attributes)],
                        generators.get(rank),
                    )
                )
        return sections

    sections = communicator.on_root(read_and_share_out)
    manifest, training = sections["manifest"], sections.get("training", {})
    trainer._state.load(sections["model"]["weights"], training.get("optimizers"), place)
    trainer._load_objects_state(sections["model"]["objects"])
    trainer.steps, trainer.iterations = manifest["steps"], manifest["iterations"]
    adopted = {"seed"} if "total_steps" in trainer._given else {"seed", "total_steps"}
    trainer._config = dataclasses.replace(trainer.config, **{name: manifest["settings"][name] for name in adopted})
    if training:
        environments, rings, attributes, generators = communicator.scatter(shares)
        trainer._load_environment_states(environments)
        trainer._load_replay_state(rings)
        trainer._logbook.load_state(training["logbook"])
        vars(trainer._marks).update(training["marks"])
        trainer._state.load_plain(trainer, attributes)
        trainer._state.freeze(training.get("frozen", ()))
        if generators and GlobalGenerators.owned:
            GlobalGenerators.load_state(generators)


def _process_state(trainer: Any) -> dict[str, Any]:
    generators = GlobalGenerators.state() if GlobalGenerators.owned else None
    return {"attributes": trainer._state.plain(), "global_generators": generators}


def _check_fit(trainer: Any, manifest: dict[str, Any], place: object) -> None:
    for role, ours in _spaces(trainer).items():
        theirs = manifest["spaces"][role]
        if theirs != ours and _without_layouts(theirs) == _without_layouts(ours):
            layouts = image_layout_setting(manifest)
            raise UsageError(f"{place} reads its images with other axes. Set image_layout={layouts}.")
        if theirs != ours:
            raise UsageError(f"{place} is from other spaces: its {role} are {theirs}, and this trainer's are {ours}.")
        if list(theirs) != list(ours):
            raise UsageError(
                f"{place} has its {role} in the order {list(theirs)}, and this trainer in the order {list(ours)}. "
                "spaces.Dict sorts the keys of a dict, so give it keywords or a list of pairs, in the stored order."
            )
    if manifest["class"] not in [ancestor.__name__ for ancestor in type(trainer).__mro__]:
        raise UsageError(f"{place} was trained by {manifest['class']}, and this is {type(trainer).__name__}.")
    settings = record(trainer.config)
    del settings["seed"]
    if manifest["settings"]["num_envs"] < settings["num_envs"]:
        del settings["num_envs"]  # it can rise, as it does for more workers
    del settings["image_layout"]  # the layouts themselves are equal
    check_agreement(manifest["settings"], settings, place)
    if trainer.config.check_env and not trainer.inference_only and "environment" in manifest:
        check_same_env(manifest["environment"], trainer._pool.description, place)


def _without_layouts(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: part | {"image_layout": None} for name, part in parts.items()}


def _spaces(trainer: Any) -> dict[str, Any]:
    """What must be the same about the spaces, in a form that does not depend on Gymnasium's version."""

    def describe(layout: Layout, bounds: bool) -> dict[str, Any]:
        parts: dict[str, Any] = {}
        for part in layout.parts:
            parts[part.name] = {"shape": list(part.shape), "dtype": str(part.space.dtype)}
            if part.is_discrete:
                parts[part.name] |= {"counts": part.counts.tolist(), "starts": part.starts.tolist()}
            elif bounds:
                parts[part.name]["bounds"] = [bound.tolist() for bound in float32_bounds(part.space)]
            elif part.is_image:
                parts[part.name]["image_layout"] = part.image_layout
        return parts

    agent = trainer._agent
    return {"observations": describe(agent.observations, False), "actions": describe(agent.actions, True)}
