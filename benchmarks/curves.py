"""Draw the kept learning curves into docs/images."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks import tables
from benchmarks.learning_rows import FEW_STEPS
from benchmarks.processes import ROOT

PANELS = {
    "CartPole-v1": [f"cartpole-{algo}" for algo in ("trpo", "ppo", "vpg", "npg", "dqn")],
    "Pendulum-v1": [f"pendulum-{algo}" for algo in ("ddpg", "cdq", "td3", "sac")],
    "CartPole-v1 without velocities": [
        f"hidden-{algo}-{memory}" for algo in ("ppo", "trpo") for memory in ("gru", "lstm", "no-memory")
    ],
    "HalfCheetah-v5": [f"halfcheetah-{algo}" for algo in ("trpo", "ppo", "td3", "sac")],
    "Hopper-v5": ["hopper-trpo", "hopper-ppo"],
    "Walker2d-v5": ["walker2d-trpo", "walker2d-ppo"],
    "Bit flipping": [f"bits-{algo}{her}" for algo in ("ddpg", "dqn") for her in ("", "-no-her")],
    "MountainCarContinuous-v0": ["mountaincar-ddpg"],
    "Bandit trials: 5 arms, 10 pulls": ["bandit10-gru", "bandit10-snail"],
    "Bandit trials: 5 arms, 100 pulls": ["bandit100-gru", "bandit100-gru-long"],
    "Tabular MDP trials": ["mdp-gru", "mdp-gru-long"],
    "ViZDoom trials, from pixels": ["vizdoom-ppo"],
}
FEW_STEP_PANELS = {
    f"{task}-v5": [f"{task.lower()}-{algo}-100k" for algo in ("xqc", "tqc", "sac", "td3")] for task in FEW_STEPS
}


def draw_row(axes, name):
    """The mean of a row's seeds, in a band from least to greatest."""
    curves = [np.transpose(points) for points in tables.by_seed(name, "curve")]
    steps, _ = curves[0]
    returns = np.array([np.interp(steps, its_steps, its_returns) for its_steps, its_returns in curves])
    (line,) = axes.plot(steps, returns.mean(0), label=name.partition("-")[2].removesuffix("-100k"))
    axes.fill_between(steps, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.2, lw=0)


def draw(file_name, panels, columns):
    rows = len(panels) // columns
    figure = Figure(figsize=(13, 0.6 + 2.3 * rows), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(rows, columns).flat, panels.items(), strict=True):
        for name in names:
            draw_row(axes, name)
        axes.set_title(title)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(fontsize="x-small", framealpha=0.7, edgecolor="none")
    figure.supxlabel("Environment steps")
    figure.supylabel("Mean return in training")
    figure.savefig(ROOT / "docs/images" / file_name, dpi=100)


if __name__ == "__main__":
    draw("learning.png", PANELS, columns=4)
    draw("few-steps.png", FEW_STEP_PANELS, columns=5)
