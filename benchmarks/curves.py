"""Draw the kept learning curves into docs/images/learning.png."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks import results
from benchmarks.learning_rows import ROWS

PANELS = {
    "CartPole-v1": [f"cartpole-{algo}" for algo in ("trpo", "ppo", "vpg", "npg", "dqn")],
    "Pendulum-v1": [f"pendulum-{algo}" for algo in ("ddpg", "cdq", "td3", "sac")],
    "Hopper-v5": ["hopper-trpo", "hopper-ppo"],
    "Bandit trials: 5 arms, 10 pulls": ["bandit10-gru", "bandit10-snail"],
    "Tabular MDP trials": ["mdp-gru"],
    "ViZDoom Basic trials, from pixels": ["vizdoom-ppo"],
}

if __name__ == "__main__":
    kept, figure = results.read("learning"), Figure(figsize=(11, 5.6), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(2, 3).flat, PANELS.items(), strict=True):
        for name in names:
            curves = [
                np.transpose(kept[f"{name}/{seed}"]["curve"]) for seed in ROWS[name].seeds if f"{name}/{seed}" in kept
            ]
            if not curves:
                continue
            steps = curves[0][0]
            returns = np.array([np.interp(steps, *curve) for curve in curves])
            (line,) = axes.plot(steps, returns.mean(0), label=name.split("-")[1].upper())
            axes.fill_between(steps, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.2, lw=0)
        axes.set_title(title)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize="small")
    figure.supxlabel("Environment steps")
    figure.supylabel("Mean return in training")
    figure.savefig(results.FOLDER.parents[1] / "docs/images/learning.png", dpi=100)
