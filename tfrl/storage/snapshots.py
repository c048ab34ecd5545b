"""A trainer's whole state as the sections of a checkpoint, and back."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from tfrl.config.code import check_agreement, name_of, record
from tfrl.config.errors import UsageError
from tfrl.config.resolve import ALGORITHMS
from tfrl.envs.spaces import Layout, float32_bounds
from tfrl.storage.checkpoint import Sections
from tfrl.storage.state import load_plain_state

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
        "steps": trainer.steps,
        "iterations": trainer.iterations,
    }
    return {"manifest": manifest, "model": {"weights": trainer._state.weights(), "objects": trainer._objects_state()}}


def capture(trainer: Any) -> Sections:
    """Every rank calls this, and rank 0 gets the state of them all, in the order of the environments."""
    own = trainer._environment_states(), trainer._replay_state(), trainer._state.plain()
    ranks, logbook = trainer.communicator.gather(own), trainer._logbook.state()
    if trainer.communicator.rank:
        return {}
    training = {
        "optimizers": trainer._state.slots(),
        "logbook": logbook,
        "marks": vars(trainer._marks),
        "environments": [state for states, _, _ in ranks for state in states],
        "attributes": [attributes for _, _, attributes in ranks],
    }
    return capture_policy(trainer) | {"training": training, "replay": [ring for _, rings, _ in ranks for ring in rings]}


def restore(trainer: Any, read: Callable[[Iterable[str]], Sections], place: object) -> None:
    """Give a trainer the state that `read` returns on rank 0. Nothing changes unless all of it fits."""
    communicator, shares = trainer.communicator, []

    def read_and_share_out() -> Sections:
        sections = read(POLICY if trainer.inference_only else EVERYTHING)
        _check_fit(trainer, sections["manifest"], place)
        if not trainer.inference_only:
            training = sections["training"]
            environments, attributes = training.pop("environments"), training.pop("attributes")
            for rank, rings in enumerate(trainer._share_replay(sections.pop("replay"))):
                mine = communicator.share(trainer.config.num_envs, rank)
                shares.append((environments[mine.start : mine.stop], rings, attributes[rank % len(attributes)]))
        return sections

    sections = communicator.on_root(read_and_share_out)
    manifest, training = sections["manifest"], sections.get("training", {})
    trainer._state.load(sections["model"]["weights"], training.get("optimizers"), place)
    trainer._load_objects_state(sections["model"]["objects"])
    trainer.steps, trainer.iterations = manifest["steps"], manifest["iterations"]
    adopted = {"seed"} if "total_steps" in trainer._given else {"seed", "total_steps"}
    trainer._config = dataclasses.replace(trainer.config, **{name: manifest["settings"][name] for name in adopted})
    if training:
        environments, rings, attributes = communicator.scatter(shares)
        trainer._load_environment_states(environments)
        trainer._load_replay_state(rings)
        trainer._logbook.load_state(training["logbook"])
        vars(trainer._marks).update(training["marks"])
        load_plain_state(trainer, attributes)


def _check_fit(trainer: Any, manifest: dict[str, Any], place: object) -> None:
    for role, ours in _spaces(trainer).items():
        if (theirs := manifest["spaces"][role]) != ours:
            raise UsageError(f"{place} is from other spaces: its {role} are {theirs}, and this trainer's are {ours}.")
    if manifest["class"] not in [ancestor.__name__ for ancestor in type(trainer).__mro__]:
        raise UsageError(f"{place} was trained by {manifest['class']}, and this is {type(trainer).__name__}.")
    settings = record(trainer.config)
    del settings["seed"]
    if manifest["settings"]["num_envs"] < settings["num_envs"]:
        del settings["num_envs"]  # it can rise, as it does for more workers
    check_agreement(manifest["settings"], settings, place)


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
        return parts

    agent = trainer._agent
    return {"observations": describe(agent.observations, False), "actions": describe(agent.actions, True)}
