"""EnvPool's batches of environments."""

import importlib.util
import warnings
from collections.abc import Mapping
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
    return SeededPool(envpool.make(env_id, "gymnasium", num_envs=num_envs, **options), env_id)


class SeededPool(VectorEnv):
    """A pool whose `reset` obeys its seed. EnvPool takes a seed only when a pool is made, so this makes a new one."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, pool: Any, env_id: str | None = None) -> None:
        settings = pool.spec.config
        if settings.batch_size != settings.num_envs or settings.max_num_players != 1:
            raise UsageError("tfrl steps all of a pool at once, with one player in each. Leave out batch_size.")
        self._pool = pool
        self.num_envs = settings.num_envs
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            self.single_observation_space = pool.single_observation_space
            self.single_action_space = pool.single_action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        name = env_id or type(pool).__name__.removesuffix("GymnasiumEnvPool")
        self.spec = gymnasium.envs.registration.EnvSpec(name, max_episode_steps=settings.max_episode_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        if seed is not None:
            spec = self._pool.spec
            first_seed = seed % (2**31 - self.num_envs)  # each environment adds its index, in 32 bits
            self._pool = type(self._pool)(type(spec)(spec.config._replace(seed=first_seed, env_seed=[])))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            return self._pool.reset(options=options)

    def step(self, actions: Nested) -> tuple[Nested, Nested, Nested, Nested, Info]:
        return self._pool.step(actions)

    def close_extras(self, **kwargs: object) -> None:
        self._pool.close()
