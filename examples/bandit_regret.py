"""Plot the regret of a learned bandit policy beside Thompson sampling and UCB1, on 10,000 fresh bandits.

python examples/bandit_regret.py runs/bandit regret.png      (serve_bandit.py shows how to train it)
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import tfrl

trainer = tfrl.load(sys.argv[1], inference_only=True)
pulls, arms, bandits = trainer.config.episodes_per_trial, int(trainer.action_space.n), np.arange(10_000)
rng = np.random.default_rng(0)
chances = rng.random((len(bandits), arms))


def learned():
    state, previous = None, {}
    while True:
        arm, state = trainer.predict(np.zeros_like(bandits), state, **previous)
        reward = yield arm
        previous = {"previous_action": arm, "previous_reward": reward, "previous_done": np.ones(len(bandits))}


def by_index(score):
    """Pull the arm whose score, from its wins and tries so far, is highest."""
    wins, tries = np.zeros((2, len(bandits), arms))
    while True:
        arm = score(wins, tries).argmax(1)
        wins[bandits, arm] += yield arm
        tries[bandits, arm] += 1


def thompson(wins, tries):
    return rng.beta(1 + wins, 1 + tries - wins)


def ucb1(wins, tries):
    total, counts = np.maximum(tries.sum(1, keepdims=True), 1), np.maximum(tries, 1)
    return np.where(tries, wins / counts + np.sqrt(2 * np.log(total) / counts), np.inf)


figure = Figure(figsize=(6, 3.8), layout="constrained")
axes = figure.subplots()
for name, player in {"RL²": learned(), "Thompson sampling": by_index(thompson), "UCB1": by_index(ucb1)}.items():
    regrets, reward = [], None
    for _ in range(pulls):
        chance = chances[bandits, player.send(reward)]
        reward = (rng.random(len(bandits)) < chance).astype(float)
        regrets.append((chances.max(1) - chance).mean())
    axes.plot(range(1, pulls + 1), np.cumsum(regrets), label=name)
    print(f"{name}: regret {sum(regrets):.2f} after {pulls} pulls")
axes.set(xlabel="Pulls", ylabel="Mean cumulative regret", title=f"Bernoulli bandits with {arms} arms")
axes.legend(frameon=False)
figure.savefig(sys.argv[2], dpi=130)
