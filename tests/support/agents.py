"""An agent in some environments, without a trainer."""

from tfrl.acting.actors import Runtime
from tfrl.acting.agent import Agent
from tfrl.acting.collector import Collector
from tfrl.config.on_policy import PPOConfig
from tfrl.envs.serial import SerialEnvs
from tfrl.envs.task import Task
from tfrl.models.factory import NetworkFactory
from tfrl.models.heads import StochasticHead


def collector_and_actor(*envs):
    config = PPOConfig(hidden_sizes=(2,))
    task = Task("test", envs[0].observation_space, envs[0].action_space)
    policy = NetworkFactory(config, task).policy(StochasticHead(task.actions, config))
    agent = Agent(policy, recurrent_critic=None, masked=False)
    batch = SerialEnvs(envs, ["an environment"] * len(envs), task)
    return Collector(agent, batch), Runtime(agent).actor(batch.size)
