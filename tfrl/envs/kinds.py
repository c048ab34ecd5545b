"""The three kinds of environment, how to tell them apart, and how to reach their attributes."""

import contextlib
import enum
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import is_env_instance

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

AnyEnv: TypeAlias = "gymnasium.Env | VectorEnv | ParallelEnv"
#: What a user gives as an environment: an id, a function that makes one, or an object.
EnvLike: TypeAlias = str | Callable[..., object] | gymnasium.Env | VectorEnv

OLD_GYM = (
    "This environment follows the old gym API. Port it to gymnasium.Env, where reset returns "
    "(observation, info) and step returns five values, or wrap it with shimmy (pip install shimmy)."
)
AUTORESET_MODES = (
    "Set metadata = {'autoreset_mode': gymnasium.vector.AutoresetMode.DISABLED} on its class if only reset starts "
    "episodes, in the rows of options['reset_mask']. Use SAME_STEP if step resets a row as it ends, and NEXT_STEP "
    "if the step after that does."
)


class Kind(enum.Enum):
    """Each value is how messages name the kind."""

    SINGLE = "a Gymnasium environment"
    VECTOR = "a vector environment"
    MULTI_AGENT = "a PettingZoo environment"


def kind_of(env: object) -> Kind:
    if isinstance(env, VectorEnv):
        return Kind.VECTOR
    return Kind.MULTI_AGENT if _is_pettingzoo(env, "ParallelEnv") else Kind.SINGLE


def check_usable(env: Any, source: str) -> AnyEnv:
    """`env`, unless it cannot be trained on. `source` is what made it, for messages."""
    if _is_pettingzoo(env, "AECEnv"):
        raise UsageError(
            "In this PettingZoo environment agents take turns, and tfrl needs them to act at once. Use its "
            "parallel_env or, for a turn-based game, write a gymnasium.Env in which the opponent moves within step."
        )
    if not is_env_instance(env):
        raise UsageError(f"{source} must give a Gymnasium environment, not {env!r}.")
    checks = {Kind.SINGLE: _check_single, Kind.VECTOR: _check_vector, Kind.MULTI_AGENT: _check_multi_agent}
    checks[kind_of(env)](env)
    return env


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # Gymnasium's own write their mode into a dict that they share, so their metadata can hold another's.
    declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(declared)
    except ValueError:
        fault = "does not say when it resets" if declared is None else f"has the unknown autoreset_mode {declared!r}"
        raise UsageError(f"This vector environment {fault}. {AUTORESET_MODES}") from None


def is_made_of_copies(env: VectorEnv) -> bool:
    """Whether it is one of Gymnasium's own, which hold a list of single environments."""
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


@contextlib.contextmanager
def inner_copy(env: AnyEnv) -> Iterator[gymnasium.Env | None]:
    """A single environment like those within one of Gymnasium's vector environments, or else `None`."""
    if isinstance(env.unwrapped, SyncVectorEnv):
        yield env.unwrapped.envs[0]
    elif isinstance(env.unwrapped, AsyncVectorEnv):
        copy = env.unwrapped.env_fns[0]()
        yield copy
        if not has_attribute(copy, "compute_reward"):  # which hindsight goes on calling
            copy.close()
    else:
        yield None


def layers_of(env: AnyEnv) -> list[AnyEnv]:
    """Each wrapper, from the outermost on, and then the environment itself."""
    layers = [env]
    is_pettingzoo = kind_of(env) is Kind.MULTI_AGENT
    while True:
        inner = vars(layers[-1])
        if isinstance(layers[-1], gymnasium.Wrapper | VectorWrapper) or (is_pettingzoo and "env" in inner):
            layers.append(inner["env"])
        elif is_pettingzoo and "aec_env" in inner:
            layers.append(inner["aec_env"])
        else:
            return layers


def has_attribute(env: AnyEnv, name: str) -> bool:
    return _owner(env, name) is not None


def get_attribute(env: AnyEnv, name: str) -> Any:
    """The attribute of the outermost wrapper that has one of this name, or of the environment."""
    if (owner := _owner(env, name)) is None:
        public = [other for other in dir(env.unwrapped) if not other.startswith("_")]
        raise UsageError(f"The environment has no attribute {name!r}.{suggestion(name, public)}")
    return getattr(owner, name)


def set_attribute(env: AnyEnv, name: str, value: object) -> None:
    """Set it where `get_attribute` finds it, or else on the environment itself."""
    owner = _owner(env, name)
    setattr(env.unwrapped if owner is None else owner, name, value)


def _owner(env: AnyEnv, name: str) -> object:
    # PettingZoo's wrappers pass on reads but not writes, so `hasattr` would find the wrong one.
    missing = object()
    owners = (layer for layer in layers_of(env) if inspect.getattr_static(layer, name, missing) is not missing)
    return next(owners, env.unwrapped if hasattr(env.unwrapped, name) else None)


def _is_pettingzoo(env: object, class_name: str) -> bool:
    """If PettingZoo is not imported, nothing can be an instance of its classes."""
    return "pettingzoo" in sys.modules and isinstance(env, getattr(sys.modules["pettingzoo"], class_name))


def _check_single(env: object) -> None:
    if hasattr(env, "possible_agents"):
        raise UsageError("An environment with several agents must be a subclass of pettingzoo.ParallelEnv.")
    if hasattr(env, "step_async") and not isinstance(env, gymnasium.Env):
        raise UsageError("tfrl takes Gymnasium's vector environments. Pass what makes one copy, and set env_workers.")
    if hasattr(env, "num_envs") and not isinstance(env, gymnasium.Env):
        raise UsageError("An environment that steps a batch must be a subclass of gymnasium.vector.VectorEnv.")
    if not isinstance(env, gymnasium.Env):
        raise UsageError(OLD_GYM)
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, spaces.Space):
            raise UsageError(OLD_GYM if space is not None else f"The environment has no {name}. Set it in __init__.")
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    if not any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in parameters):
        raise UsageError(OLD_GYM)


def _check_vector(env: VectorEnv) -> None:
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(env, name):
            raise UsageError(f"The vector environment has no {name}. Set it in __init__.")
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    needed = {"seed", "options"} if autoreset_mode(env) is AutoresetMode.DISABLED else {"seed"}
    if not (needed <= {p.name for p in parameters} or any(p.kind == p.VAR_KEYWORD for p in parameters)):
        raise UsageError("Define the vector environment's reset as reset(self, *, seed=None, options=None).")


def _check_multi_agent(env: "ParallelEnv") -> None:
    if not getattr(env, "possible_agents", None):
        raise UsageError("The PettingZoo environment has no possible_agents. List all its agents there, in __init__.")
    first, *others = env.possible_agents
    for agent in others:
        for role, space_of in (("observation", env.observation_space), ("action", env.action_space)):
            if space_of(agent) != space_of(first):
                raise UsageError(
                    f"Agents share one policy, so they need equal spaces. The {role} space of {first!r} is "
                    f"{space_of(first)}, and that of {agent!r} is {space_of(agent)}. Pad them to one size, as "
                    "SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
                )
