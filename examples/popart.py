"""PopArt lets CDQ learn rewards of any size. Here Pendulum's are a thousand times their usual size."""

import sys

import gymnasium

import tfrl

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 15_000


def loud_pendulum():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda reward: 1000 * reward)


for popart in (False, True):
    trainer = tfrl.CDQ(loud_pendulum, popart=popart, verbose=0)
    trainer.train(steps)
    print(f"popart={popart}: {trainer.evaluate(episodes=20)}")
    # Values are in the environment's units either way. This is Q for hanging straight down.
    print(f"  Q at the bottom: {trainer.q_value([-1.0, 0.0, 0.0], [0.0]):,.0f}")
