"""What a trainer knows about its environment, without stepping it."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Self

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.stateful import Stateless
from tfrl.common.types import Json, Nested
from tfrl.config.base import Config
from tfrl.config.optional import OptionalSettings
from tfrl.envs.identity import describe_env
from tfrl.envs.kinds import AnyEnv, Kind, get_attribute, has_attribute, inner_copy, kind_of
from tfrl.envs.limits import UNLIMITED_EPISODE_STEPS, time_limit, wait_limit
from tfrl.envs.skills import OneOfAsTuple
from tfrl.envs.spaces import Layout, Path, space_without
from tfrl.envs.trials import Trials, is_trial_space
from tfrl.envs.wrappers import gymnasium_wrapper_names, wrappers_of

#: Takes achieved goals, desired goals and `info`, of one transition or of a batch.
GoalFunction = Callable[[Nested, Nested, Nested], Nested]


@dataclasses.dataclass(frozen=True)
class Task(Stateless):
    """The spaces, limits and goal functions of an environment. Hooks get it as `factory.task`.

    A name and two spaces are enough to make one.
    """

    name: str
    #: Without any action mask that it holds. With several agents, both spaces are those of one.
    observation_space: spaces.Space
    #: Within `action_low` and `action_high`.
    action_space: spaces.Space
    #: The most steps in an episode or a trial, if that is known.
    time_limit: int | None = None
    #: The steps after which tfrl stops waiting for an episode or a trial to end.
    wait_limit: int = UNLIMITED_EPISODE_STEPS
    #: The settings `image_size` and `image_layout`.
    image_size: tuple[int, int] | None = None
    image_layout: tuple[str, ...] | None = None
    #: The environment's own action space, where that is a `OneOf` and `action_space` its form as a tuple.
    one_of: spaces.OneOf | None = None
    #: Whether the environment has `sample_tasks`.
    samples_tasks: bool = False
    compute_reward: GoalFunction | None = None
    compute_terminated: GoalFunction | None = None
    #: The id, keywords and wrappers, by which a resumed run recognises its environment.
    description: dict[str, Json] = dataclasses.field(default_factory=dict)
    kind: Kind = Kind.SINGLE
    #: The names of a PettingZoo environment's agents.
    agents: tuple[Hashable, ...] = ()
    #: Whether actions are masked, and the keys that lead to the mask if it is within the observation.
    has_masks: bool = False
    mask_path: Path | None = None
    #: The keys that lead to each entry of the observation that only critics see.
    critic_paths: tuple[Path, ...] = ()
    #: The names of those of its wrappers that are Gymnasium's.
    wrapper_names: frozenset[str] = frozenset()

    @classmethod
    def of(cls, env: AnyEnv, config: Config) -> Self:
        """The task of an environment that was made from `config`."""
        kind = kind_of(env)
        trials = next((wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, Trials)), None)
        one_of = next((wrapper.one_of for wrapper in wrappers_of(env) if isinstance(wrapper, OneOfAsTuple)), None)

        with inner_copy(env) as inner:

            def method(name: str) -> GoalFunction | None:
                owners = [each for each in (env, inner) if each is not None and has_attribute(each, name)]
                return get_attribute(owners[0], name) if owners else None

            limit = time_limit(env) or (None if inner is None else time_limit(inner))
            if kind is Kind.MULTI_AGENT:
                limit = config.max_episode_steps or limit
            return dataclasses.replace(
                cls.of_spaces(_name_of(env if inner is None else inner), *_spaces_of(env), config),
                time_limit=limit,
                wait_limit=wait_limit(env if inner is None else inner, 1 if trials is None else trials.episodes),
                one_of=one_of,
                samples_tasks=has_attribute(env, "sample_tasks"),
                compute_reward=method("compute_reward"),
                compute_terminated=method("compute_terminated"),
                description=describe_env(env if inner is None else inner, config.env_kwargs),
                kind=kind,
                agents=tuple(get_attribute(env, "possible_agents")) if kind is Kind.MULTI_AGENT else (),
                wrapper_names=gymnasium_wrapper_names(env) | gymnasium_wrapper_names(inner),
            )

    @classmethod
    def of_spaces(cls, name: str, observation_space: spaces.Space, action_space: spaces.Space, config: Config) -> Self:
        """The task that `config` makes of two spaces."""
        mask_path = _mask_path(observation_space, config)
        if mask_path is not None:
            observation_space = space_without(observation_space, mask_path)
        return cls(
            name=name,
            observation_space=observation_space,
            action_space=_narrowed(action_space, config.action_low, config.action_high),
            image_size=config.image_size,
            image_layout=config.image_layout,
            has_masks=config.action_masks,
            mask_path=mask_path,
            critic_paths=_critic_paths(observation_space, OptionalSettings.of(config).critic_keys),
        )

    @property
    def rows_per_env(self) -> int:
        """The rows that each environment has in a rollout: one for each agent."""
        return len(self.agents) or 1

    @property
    def is_trial(self) -> bool:
        """Whether observations are those of `tfrl.Trials`."""
        return is_trial_space(self.observation_space)

    @functools.cached_property
    def observations(self) -> Layout:
        """The observation space as a list of named parts."""
        root = "" if self.is_trial else "observation"  # the keys of a trial are good names as they are
        return Layout(self.observation_space, root, self.image_size, self.image_layout)

    @functools.cached_property
    def policy_observations(self) -> Layout:
        """The parts that the policy sees."""
        return self.observations.without(self.critic_paths) if self.critic_paths else self.observations

    @functools.cached_property
    def actions(self) -> Layout:
        """The action space as a list of named parts."""
        return Layout(self.action_space, "action")


def _name_of(env: AnyEnv) -> str:
    if spec := getattr(env.unwrapped, "spec", None):
        return str(spec.id)
    return str(getattr(env, "metadata", {}).get("name", type(env.unwrapped).__name__))


def _spaces_of(env: AnyEnv) -> tuple[spaces.Space, spaces.Space]:
    """The observation and action spaces of one row."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    if isinstance(env, gymnasium.Env):
        return env.observation_space, env.action_space
    agent = env.possible_agents[0]
    return env.observation_space(agent), env.action_space(agent)


def _own_entries(space: spaces.Space) -> tuple[Path, list[str]]:
    """The path to the environment's own observation, which trials nest, and its keys if it is a Dict."""
    path: Path = ()
    if is_trial_space(space):
        path = ("observation",)
        space = space["observation"]
    return path, list(space.spaces) if isinstance(space, spaces.Dict) else []


def _mask_path(space: spaces.Space, config: Config) -> Path | None:
    path, keys = _own_entries(space)
    is_in_observation = config.action_masks and config.observation_masks and "action_mask" in keys
    return (*path, "action_mask") if is_in_observation else None


def _critic_paths(space: spaces.Space, critic_keys: tuple[str, ...]) -> tuple[Path, ...]:
    if not critic_keys:
        return ()
    path, keys = _own_entries(space)
    if not keys:
        raise UsageError(f"critic_keys needs Dict observations, and these are {space}. Remove it, or return a dict.")
    for key in critic_keys:
        if key not in keys:
            raise UsageError(f"critic_keys: the observations have no key {key!r}.{suggestion(key, keys)}")
    if set(critic_keys) == set(keys):
        raise UsageError("critic_keys would leave the policy nothing to see. Remove a key from it.")
    return tuple((*path, key) for key in dict.fromkeys(critic_keys))


def _narrowed(space: spaces.Space, low: tuple[float, ...] | None, high: tuple[float, ...] | None) -> spaces.Space:
    """An action space within the bounds that the settings give."""
    if low is None and high is None:
        return space
    if not isinstance(space, spaces.Box):
        raise UsageError(f"action_low and action_high are for a Box, and the actions are {space}. Remove them.")
    new_low = _bound("action_low", low, space.low)
    new_high = _bound("action_high", high, space.high)
    if np.any(new_low < space.low) or np.any(new_high > space.high) or np.any(new_low > new_high):
        raise UsageError(f"action_low and action_high must be in order and within {space}.")
    return spaces.Box(new_low, new_high, dtype=new_low.dtype.type)


def _bound(setting: str, given: tuple[float, ...] | None, default: np.ndarray) -> np.ndarray:
    if given is None:
        return default
    if len(given) not in (1, default.size):
        raise UsageError(f"{setting} needs 1 value or {default.size}, not {len(given)}.")
    return np.resize(given, default.shape).astype(default.dtype)
