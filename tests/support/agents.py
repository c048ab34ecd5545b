"""An agent in some environments, without a trainer."""

from tfrl.acting.actors import Runtime
from tfrl.acting.agent import Agent
from tfrl.acting.collector import Collector
from tfrl.config.on_policy import PPOConfig
from tfrl.envs.batch import EnvBatch
from tfrl.envs.group import GroupOptions
from tfrl.envs.grouping import group_of
from tfrl.envs.task import Task
from tfrl.models.factory import NetworkFactory
from tfrl.models.heads import StochasticHead


def agent_and_batch(*envs, is_for_evaluation=False):
    config = PPOConfig(hidden_sizes=(2,))
    task = Task("test", envs[0].observation_space, envs[0].action_space)
    policy = NetworkFactory(config, task).policy(StochasticHead(task.actions, config))
    agent = Agent(policy, recurrent_critics=[], masked=False)
    group = group_of(envs, task, GroupOptions(range(len(envs)), is_for_evaluation))
    return agent, EnvBatch([group], group.observations, task)


def collector_and_actor(*envs):
    agent, batch = agent_and_batch(*envs)
    return Collector(agent, batch), Runtime(agent).actor(batch.size)
