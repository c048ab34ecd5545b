"""The small runs that each released format keeps here, and the environments that they name.

With the released version on the path, this stores them all under a prefix:

    python -m tests.storage.stored_runs.recipes v1

Stored runs depend on these environments, so add to them and change none.
"""

import os
import shutil
import sys
from pathlib import Path

import gymnasium
import keras
import numpy as np
from gymnasium import spaces

import tfrl


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


OBSERVATIONS = {
    "vector": spaces.Box(-9, 9, (3,)),
    "tiny": spaces.Box(-1e-5, 1e-5, (3,), np.float64),
    "constant": spaces.Box(np.array([-9, 40.1]), np.array([9, 40.1]), dtype=np.float64),
    "frame": pixels(36, 36, 1),
    "small frame": pixels(16, 20, 3),
    "odd shapes": spaces.Dict(stack=pixels(2, 3, 5, 5), board=pixels(3, 4, 6), ram=pixels(4, 16), grid=pixels(5, 5, 3)),
    "wide": spaces.Dict({f"sensor_{index:03}_of_the_left_hand_assembly": spaces.Box(-1, 1) for index in range(200)}),
}
ACTIONS = {"valve": spaces.Box(5, 35, (2,)), "choice": spaces.Discrete(3)}


class Wander(gymnasium.Env):
    """Random observations and rewards, in episodes of 5 steps."""

    episode_bound = 5

    def __init__(self, observations="vector", actions="valve"):
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return draw(self.observation_space, self.np_random), {}

    def step(self, action):
        self.time += 1
        reward = self.np_random.normal() + 0.01 * float(np.sum(action))
        return draw(self.observation_space, self.np_random), reward, False, self.time == 5, {}


def draw(space, rng):
    if isinstance(space, spaces.Dict):
        return {key: draw(inner, rng) for key, inner in space.items()}
    if isinstance(space, spaces.Discrete):
        return int(rng.integers(space.n))
    return rng.uniform(np.maximum(space.low, -9.0), np.minimum(space.high, 99.0)).astype(space.dtype)


def own_policy(observation_space, action_space):
    layers = [keras.layers.Dense(3, "tanh"), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input((3,)), *layers])


def own_critic(observation_space, action_space):
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)])


HERE = "tests.storage.stored_runs.recipes"
SHARED = {"num_envs": 2, "verbose": 0, "eval_every": 0, "keep_checkpoints": 1, "run_eagerly": True, "total_steps": 32}
ON = SHARED | {"rollout_steps": 8, "hidden_sizes": (4,)}
CRITIC = ON | {"critic_epochs": 1}
PPO = CRITIC | {"update_epochs": 1}
JOINT = ON | {"update_epochs": 1, "share_network": True}
OFF = SHARED | {"train_freq": 8, "gradient_steps": 2, "learning_starts": 0, "batch_size": 8, "log_every": 0}
OFF |= {"buffer_size": 1000, "hidden_sizes": (4,)}


def wander(**kwargs):
    return {"env": f"{HERE}:Wander", "env_kwargs": kwargs}


RECIPES = {
    "vpg": ("VPG", CRITIC | {"env": "CartPole-v1"}),
    "npg": ("NPG", CRITIC | {"env": "Pendulum-v1"}),
    "trpo": ("TRPO", CRITIC | wander()),
    "ppo": ("PPO", PPO | {"env": "Pendulum-v1", "optimizer": keras.optimizers.RMSprop(1e-3)}),
    "ddpg": ("DDPG", OFF | {"env": "Pendulum-v1"}),
    "cdq": ("CDQ", OFF | wander() | {"popart": True}),
    "td3": ("TD3", OFF | {"env": "tfrl/Skills-v0"}),
    "sac": ("SAC", OFF | {"env": "Pendulum-v1"}),
    "dqn": ("DQN", OFF | {"env": "CartPole-v1", "duelling": True, "buffer_size": 2000}),
    "lstm": ("PPO", PPO | wander() | {"sequence_model": "lstm", "sequence_units": 2}),
    "snail": ("PPO", JOINT | wander(actions="choice") | {"sequence_model": "snail", "sequence_units": 4}),
    "keyed": (
        "PPO",
        PPO | wander() | {"sequence_model": "gru", "sequence_units": 2, "episodes_per_trial": 2, "keyed_memory": True},
    ),
    "shared": ("PPO", JOINT | wander(observations="tiny")),
    "images": ("PPO", JOINT | wander(observations="frame") | {"optimizer": "sgd"}),
    "small-images": ("PPO", JOINT | wander(observations="small frame") | {"image_model": "small", "optimizer": "sgd"}),
    "odd-images": ("PPO", JOINT | wander(observations="odd shapes") | {"optimizer": "sgd"}),
    "own-model": (
        "PPO",
        SHARED | wander() | {"rollout_steps": 8, "policy": f"{HERE}:own_policy", "critic": f"{HERE}:own_critic"},
    ),
    "linear-baseline": ("VPG", ON | wander() | {"baseline": "linear"}),
    "wide-dict": ("SAC", OFF | wander(observations="wide") | {"hidden_sizes": (2,), "train_freq": 2, "total_steps": 4}),
    "constant-ema": (
        "VPG",
        CRITIC | wander(observations="constant") | {"optimizer": keras.optimizers.Adam(use_ema=True)},
    ),
    "normalizing-wrapper": ("VPG", CRITIC | {"env": "CartPole-v1", "wrappers": ["gymnasium.wrappers:NormalizeReward"]}),
}


def networks(trainer):
    """Each network's kernels and biases, by the public attribute that holds it."""
    models = {name: getattr(trainer, name, None) for name in ("policy", "critic", "target_policy")}
    for name in ("critics", "target_critics"):
        models |= {f"{name}{index}": model for index, model in enumerate(getattr(trainer, name, ()))}
    arrays = {}
    for name, model in models.items():
        if model is not None:
            layers = (model.torso, model.output_layer)
            weights = [weight for layer in layers for weight in layer.weights]
            arrays |= {f"{name}.{index}": weight.numpy() for index, weight in enumerate(weights)}
    return arrays


def answers(trainer):
    """What the trainer says about some fixed observations."""
    rng = np.random.default_rng(0)
    space = trainer.observation_space
    if trainer.config.__dict__.get("episodes_per_trial"):
        space = space["observation"]
    observations = [draw(space, rng) for _ in range(5)]
    actions, _ = trainer.predict(observations)
    is_on_policy = isinstance(trainer, tfrl.OnPolicyTrainer)
    values = trainer.value(observations) if is_on_policy else trainer.q_value(observations, actions)
    return {"actions": np.concatenate([np.ravel(part) for part in keras.tree.flatten(actions)]), "values": values}


class StopAfterTwo(tfrl.Callback):
    def on_iteration_end(self, trainer, metrics):
        trainer.stop_training = trainer.iterations == 2


def store(name, folder):
    algorithm, settings = RECIPES[name]
    trainer = getattr(tfrl, algorithm)(run_dir=folder, **settings)
    trainer.train(callbacks=[StopAfterTwo()])
    expected = networks(trainer) | answers(trainer)
    shutil.copytree(folder, f"{folder}.kept", ignore=shutil.ignore_patterns("policy", "tensorboard", ".lock"))
    trainer.train(more_steps=1)
    expected |= {f"later.{key}": value for key, value in answers(trainer).items()}
    shutil.rmtree(folder)
    os.rename(f"{folder}.kept", folder)
    np.savez_compressed(f"{folder}/expected.npz", **expected)


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    for name in sys.argv[2:] or RECIPES:
        store(name, f"{sys.argv[1]}-{name}")
