"""Hindsight experience replay teaches a robot arm to reach from a sparse reward. Needs the robotics extra."""

import sys

import tfrl

trainer = tfrl.DDPG("FetchReach-v4", preset="her", hidden_sizes=(64, 64), batch_size=128)
trainer.train(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
print(trainer.evaluate(episodes=50))
