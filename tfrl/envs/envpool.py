"""EnvPool's batches of environments."""

import importlib.util
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.types import Info, Nested


def is_envpool(env: object) -> bool:
    return any(base.__module__.startswith("envpool.") for base in type(env).__mro__)


def make_envpool(
    env_id: str, num_envs: int, threads: int, kwargs: Mapping[str, Any], keep_time_limit: bool
) -> VectorEnv:
    if not importlib.util.find_spec("envpool"):
        raise UsageError("env_backend=envpool needs a package that is not installed. Run: pip install envpool")
    import envpool

    if env_id not in envpool.list_all_envs():
        raise UsageError(f"EnvPool has no environment {env_id!r}.{suggestion(env_id, envpool.list_all_envs())}")
    defaults = envpool.make_spec(env_id).config
    known = defaults._fields
    if unknown := kwargs.keys() - {*known, "render_mode"}:
        raise UsageError(f"env_kwargs: EnvPool's {env_id} takes no {min(unknown)!r}.{suggestion(min(unknown), known)}")
    options = {"num_threads": min(threads, num_envs)} | dict(kwargs)
    if keep_time_limit:
        options["max_episode_steps"] = min(options["max_episode_steps"], defaults.max_episode_steps)

    def with_seed(seed: int) -> Any:
        return envpool.make(env_id, "gymnasium", num_envs=num_envs, **options | {"seed": seed})

    return SeededPool(with_seed(0), with_seed, env_id)


def adopt_pool(pool: Any) -> VectorEnv:
    """A pool that the user has made."""
    spec = pool.spec
    name = type(pool).__name__.removesuffix("GymnasiumEnvPool")
    return SeededPool(pool, lambda seed: type(pool)(type(spec)(spec.config._replace(seed=seed, env_seed=[]))), name)


class SeededPool(VectorEnv):
    """A pool whose `reset` obeys its seed. EnvPool takes a seed only when a pool is made, so this makes a new one."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"]}

    def __init__(self, pool: Any, with_seed: Callable[[int], Any], name: str) -> None:
        settings = pool.spec.config
        if settings.batch_size != settings.num_envs or settings.max_num_players != 1:
            raise UsageError("tfrl steps all of a pool at once, with one player in each. Leave out batch_size.")
        self._pool = pool
        self._with_seed = with_seed
        self.render_mode = pool.render_mode
        self.num_envs = settings.num_envs
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            self.single_observation_space = pool.single_observation_space
            self.single_action_space = pool.single_action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.spec = gymnasium.envs.registration.EnvSpec(name, max_episode_steps=settings.max_episode_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        if options:
            raise UsageError("EnvPool takes no reset_options. Remove them, or use env_backend=gymnasium.")
        if seed is not None:
            self._pool = self._with_seed(seed % (2**31 - self.num_envs))  # each environment adds its index, in 32 bits
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            return self._pool.reset()

    def step(self, actions: Nested) -> tuple[Nested, Nested, Nested, Nested, Info]:
        return self._pool.step(actions)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: object) -> None:
        self._pool.close()
