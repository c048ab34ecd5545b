"""The environments of Stable-Baselines3 and SBX. Only the peers' Python can import this."""

import gymnasium
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv


def make(workload, stepping):
    if stepping == "vector":
        return FromGymnasium(gymnasium.make_vec(workload.env, workload.num_envs, "vector_entry_point"))
    in_processes = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    return make_vec_env(workload.env, workload.num_envs, seed=0, **in_processes if stepping == "processes" else {})


class FromGymnasium(VecEnv):
    """The thinnest adapter, which favours the peers: steps that only reset count as data, and infos are empty."""

    def __init__(self, env):
        self._env = env
        self._infos = [{} for _ in range(env.num_envs)]
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self):
        observations, _ = self._env.reset(seed=0)
        return observations

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, _ = self._env.step(np.asarray(self._actions))
        return observations, rewards, terminated | truncated, self._infos

    def close(self):
        self._env.close()

    def get_attr(self, attr_name, indices=None):
        return [getattr(self._env, attr_name)] * self.num_envs

    def set_attr(self, attr_name, value, indices=None):
        setattr(self._env, attr_name, value)

    def env_method(self, method_name, *args, indices=None, **kwargs):
        return [getattr(self._env, method_name)(*args, **kwargs)]

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs
