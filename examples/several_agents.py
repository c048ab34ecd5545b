"""Three agents with one policy learn to cover three landmarks without colliding. This needs `pip install mpe2`."""

import sys

from mpe2 import simple_spread_v4

import tfrl

# An episode lasts only 25 steps, so the horizon is short too.
trainer = tfrl.PPO(simple_spread_v4.parallel_env, gamma=0.9, env_workers="auto")
print("Before:", trainer.evaluate(episodes=100))
trainer.train(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
print("After:", trainer.evaluate(episodes=100))

env = simple_spread_v4.parallel_env()
observations, _ = env.reset(seed=0)
while env.agents:
    actions, _ = trainer.predict([observations[agent] for agent in env.agents])
    observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
print("The last rewards:", {agent: round(float(reward), 2) for agent, reward in rewards.items()})
