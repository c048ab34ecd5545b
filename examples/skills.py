"""Parameterised actions: the policy picks a skill and that skill's parameters."""

import sys

import gymnasium

import tfrl

trainer = tfrl.CDQ(
    "tfrl/Skills-v0",
    hidden_sizes=(64, 64),
    batch_size=128,
    gradient_steps=10,
    gamma=0.95,
    preactivation_penalty=0.01,
    lr_schedule="linear",
)
trainer.train(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000)
print(trainer.evaluate(episodes=100))

env = gymnasium.make("tfrl/Skills-v0")
observation, _ = env.reset(seed=0)
print(f"The key's shape is {observation[1:].round(2)}.")
done = False
while not done:
    (skill, parameters), _ = trainer.predict(observation)
    print(f"{observation[0]:+.2f} from the door: {('walk', 'try key', 'wait')[skill]} {parameters[skill].round(2)}")
    observation, reward, terminated, truncated, _ = env.step((skill, parameters))
    done = terminated or truncated
