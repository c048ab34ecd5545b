"""The kept results as Markdown tables, which `python -m docs.generate` puts into the docs."""

import math
import statistics

from benchmarks import results
from benchmarks.learning_rows import PUBLISHED, ROWS
from benchmarks.racer import TASKS

#: For each workload, the least ratio to the faster peer that is acceptable, and the aim.
SPEED_TARGETS = {
    "trpo": (2.2, 4),
    "ppo": (3, 5),
    "ppo-1env": (10, 25),
    "ppo-lstm": (3.5, 10),
    "ddpg": (1.5, 2.5),
    "td3": (1.15, 1.7),
}


def markdown(*rows):
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body])


def _fastest_peer(rates):
    return max(rates["sb3-1"], rates["sb3-2"], rates.get("sbx", 0))


def _rates(name):
    rates = results.read("speed")[name]
    sb3, sbx = max(rates["sb3-1"], rates["sb3-2"]), rates.get("sbx", 0)
    cells = [f"`{name}`", f"{rates['tfrl']:,.0f}", f"{sb3:,.0f}", f"{sbx:,.0f}" if sbx else "none"]
    return [*cells, f"**{rates['tfrl'] / _fastest_peer(rates):.2f}×**"], rates["tfrl"] / rates["bare"]


def headline():
    return markdown(
        ["Steps per second", "tfrl", "Stable-Baselines3", "SBX", "Ratio"], *(_rates(n)[0] for n in SPEED_TARGETS)
    )


def speed():
    rows = [
        [*_rates(name)[0], f"{target}×", f"{aim}×", f"{_rates(name)[1]:.1%}"]
        for name, (target, aim) in SPEED_TARGETS.items()
    ]
    return markdown(
        ["Workload", "tfrl", "SB3", "SBX", "Ratio", "Target", "Aim", "Share of the bare environment's rate"], *rows
    )


def two_workers():
    rows = [
        [
            f"`{name}`",
            f"{row['tfrl-2']:,.0f}",
            f"**{row['tfrl-2'] / _fastest_peer(row):.2f}×**",
            f"{aim}×",
            f"{row['tfrl-2'] / row['bare']:.1%}",
        ]
        for name, (_, aim) in SPEED_TARGETS.items()
        if "tfrl-2" in (row := results.read("speed")[name])
    ]
    return markdown(["Workload", "tfrl on 2 workers", "Ratio", "Aim", "Share of the bare environment's rate"], *rows)


def split():
    rows = [
        [
            f"`{name}`",
            f"{1e6 / row['bare']:.0f}",
            f"{row['tfrl-split']['collect']:.0f}",
            f"{row['tfrl-split']['update']:,.0f}",
        ]
        for name in SPEED_TARGETS
        for row in [results.read("speed")[name]]
    ]
    return markdown(
        ["Microseconds a step", "The bare environment", "Collecting, with the environment", "Updating"], *rows
    )


def commands():
    rows = results.read("speed")
    command, quick, limits = rows["default-command"], rows["quick-answers"], rows["long-time-limit"]
    workers = [
        [
            f"`{algo}` on Hopper-v5 with defaults, 2 workers against 1",
            f"{r['2']:,.0f} against {r['1']:,.0f} steps/s: **{r['2'] / r['1']:.2f}×**",
            "1.4×",
            "1.9×",
        ]
        for algo in ("trpo", "ppo")
        for r in [rows[f"workers-{algo}"]]
    ]
    return markdown(
        ["Measure", "Figure", "Target", "Aim"],
        [
            "`python -m tfrl.train --algo trpo`, start to exit, against sb3-contrib's TRPO for 100k steps",
            f"{command['tfrl']:.1f} s against {command['peer']:.1f} s: **{command['peer'] / command['tfrl']:.2f}×**",
            "1.2×",
            "2×",
        ],
        ["Its peak memory", f"{command['peak_mb']:,} MB", "1.5 GB", ""],
        ["`--help`, and a mistyped flag", f"{quick['help']:.2f} s, {quick['mistake']:.2f} s", "1 s", "0.3 s"],
        *workers,
        [
            "Time per step of recurrent PPO on whole episodes of about 22 steps, with a time limit of 250 against 25",
            f"{limits['25'] / limits['250']:.2f}×",
            "2×",
            "",
        ],
    )


def races():
    def finish(runs):
        """The median seconds, and the table's cell. A run that spent its budget counts as endless."""
        seconds = [seconds if steps else math.inf for seconds, steps in runs]
        each = " / ".join("never" if math.isinf(value) else f"{value:.1f}" for value in seconds)
        middle, steps = statistics.median(seconds), statistics.median(steps or math.inf for _, steps in runs)
        return middle, each if math.isinf(middle) else f"**{middle:.1f}** ({each}), {steps:,.0f} steps"

    def cells(task):
        algorithm, env, goal, _ = TASKS[task]
        seeds = [row for name, row in results.read("races").items() if name.startswith(task)]
        (ours, *theirs), texts = zip(*(finish([row[side] for row in seeds]) for side in seeds[0]), strict=True)
        ratio = "none" if math.inf in (ours, min(theirs)) else f"**{min(theirs) / ours:.2f}×**"
        return [f"{env} to {goal:,}".replace(" -", " −"), algorithm, *texts, ratio]

    return markdown(["Seconds", "Algorithm", "tfrl", "SB3", "SBX", "Ratio"], *map(cells, TASKS))


def figures(name, key="figure"):
    """What each seed of a learning row gave."""
    kept = results.read("learning")
    return [kept[f"{name}/{seed}"][key] for seed in ROWS[name].seeds]


def learning(names=ROWS):
    def shown(figure):
        return f"{figure:,.{2 if abs(figure) < 10 else 1 if abs(figure) < 200 else 0}f}".replace("-", "−")

    def cells(name):
        row, each = ROWS[name], figures(name)
        return [
            f"`{name}`",
            f"{row.steps:,}",
            " / ".join(map(shown, each)),
            f"**{shown(statistics.median(each))}**",
            f"{'under ' * row.control}{row.target:,}".replace("-", "−"),
            "yes" if row.is_met(each) else "**no**",
            PUBLISHED.get(name, ""),
        ]

    return markdown(["Row", "Steps", "Seeds", "Median", "Target", "Met", "Published"], *map(cells, names))


def cost():
    rows = {
        name.removeprefix("cost-"): row for name, row in results.read("scaling").items() if name.startswith("cost-")
    }
    lines = [
        [
            f"`{name}`",
            row["ms"],
            f"{row['ms'] / usual['ms']:.1f}×",
            row["added_mb"],
            f"{row['added_mb'] / usual['added_mb']:.1f}×",
        ]
        for name, row in rows.items()
        for usual in [rows[name.split("-")[0]]]
    ]
    return markdown(["Case", "Milliseconds an iteration", "Against the usual", "MB added", "Against the usual"], *lines)


def memory():
    rows, kills = results.read("scaling"), results.read("kills")["ddpg"]
    growth = [
        [
            f"Memory growth of `{algo}` from {row['steps']:,} steps to ten times that",
            f"{row['mb'][1] - row['mb'][0]} MB",
            "50 MB",
        ]
        for algo in ("ppo", "ddpg")
        for row in [rows[f"growth-{algo}"]]
    ]
    sampling = [
        [
            f"Sampling a round from 1e6 transitions against 1e5, {label}",
            f"{large:.2f} ms against {small:.2f} ms: {large / small:.2f}×",
            "1.5×",
        ]
        for name, label in (("sampling", "HalfCheetah"), ("sampling-her", "FetchReach with HER"))
        for small, large in [rows[name].values()]
    ]
    images, seconds = rows["image-replay"], rows["saving"]["seconds"]
    return markdown(
        ["Measure", "Figure", "Target"],
        *growth,
        [
            "A replay of 84×84×3 images, and its checkpoint, against the raw bytes",
            f"{images['memory']}×, {images['checkpoint']}×",
            "1.1×",
        ],
        *sampling,
        [
            "Saving a replay of 1e6 HalfCheetah steps, and that as a share of the default interval",
            f"{seconds} s, {seconds / 180:.1%}",
            "5%",
        ],
        [
            "A DDPG run killed by SIGKILL and resumed, against an unbroken one",
            f"The same weights, replay and log after {kills['kills']} kills, {kills['during_saves']} during a save",
            "50 and 10",
        ],
    )


def synchronised():
    """The all-reduce is projected as rounds of recursive doubling, each 2 µs of latency and 20 kB at 10 GB/s."""
    step = results.read("speed")["synchronised-step"]
    rest = step["two_ranks"] - step["all_reduce"]
    projected = [
        [ranks, f"about {rest + math.log2(ranks) * (step['all_reduce'] + 4):.0f} µs", "projection"]
        for ranks in (8, 64, 512)
    ]
    return markdown(
        ["Ranks", "One step of a 64×64 network on a tiny minibatch", ""],
        [1, f"{step['alone']} µs", "measured"],
        [2, f"{step['two_ranks']} µs, of which the all-reduce is {step['all_reduce']} µs", "measured"],
        *projected,
    )
