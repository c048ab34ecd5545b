"""The kept results as Markdown tables, which `python -m docs.generate` puts into the docs."""

import fnmatch
import math
import statistics

from benchmarks import results
from benchmarks.learning_rows import FEW_STEPS, PUBLISHED, ROWS
from benchmarks.racer import OPEN_RACES, RACES

#: tfrl's default interval between checkpoints.
CHECKPOINT_SECONDS = 180
#: What a fast network adds to a round of an all-reduce: 2 µs of latency, and 20 kB at 10 GB/s.
NETWORK_MICROSECONDS = 4


#: The rows of the speed table, as a reader would name them.
WORKLOAD_TITLES = {
    "slow": "PPO, a simulator that waits 4 ms",
    "uneven": "PPO, a simulator with uneven waits",
    "batched": "PPO, a batch of 1,024 CartPoles",
    "trpo": "TRPO, HalfCheetah",
    "ppo": "PPO, HalfCheetah",
    "ppo-1env": "PPO, one CartPole",
    "ppo-lstm": "PPO with an LSTM, CartPole",
    "ddpg": "DDPG, Pendulum",
    "td3": "TD3, HalfCheetah",
}


def _markdown(header, rows):
    def line(cells):
        return f"| {' | '.join(map(str, cells))} |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def _with_minus_signs(text):
    return text.replace("-", "−")


def _best_rate(rates, library):
    """A peer's rate with its best threads and its best way of stepping, or 0 if it lacks the algorithm."""
    return max((rate for name, rate in rates.items() if name.startswith(library)), default=0)


def _ratio_cell(rate, rates):
    fastest_peer = max(_best_rate(rates, "sb3"), _best_rate(rates, "sbx"))
    return f"**{rate / fastest_peer:.2f}×**"


def speed():
    rows = []
    for name, title in WORKLOAD_TITLES.items():
        rates = results.read("speed")[name]
        each = (rates["tfrl"], _best_rate(rates, "sb3"), _best_rate(rates, "sbx"))
        rows.append([title, *(f"{rate:,.0f}" if rate else "none" for rate in each), _ratio_cell(rates["tfrl"], rates)])
    return _markdown(["Steps per second", "tfrl", "Stable-Baselines3", "SBX", "Ratio"], rows)


def two_workers():
    rows = []
    for name, title in WORKLOAD_TITLES.items():
        rates = results.read("speed")[name]
        if rate := rates.get("tfrl-2"):
            rows.append([title, f"{rate:,.0f}", _ratio_cell(rate, rates)])
    return _markdown(["Steps per second", "tfrl on 2 MPI workers", "Ratio"], rows)


def split():
    rows = []
    for name, title in WORKLOAD_TITLES.items():
        phases = results.read("speed")[name]["tfrl-split"]
        rows.append([title, f"{phases['collect']:,.1f}", f"{phases['update']:,.1f}"])
    return _markdown(["Microseconds a step", "Collecting", "Updating, or waiting for the update"], rows)


def commands():
    measured = results.read("speed")
    command = measured["default-command"]
    answers = measured["quick-answers"]
    rates_by_limit = measured["long-time-limit"]

    def workers_row(name, title):
        rates = measured[f"workers-{name}"]
        return [title, f"{rates['2']:,.0f} against {rates['1']:,.0f} steps/s: **{rates['2'] / rates['1']:.2f}×**"]

    rows = [
        [
            "`python -m tfrl.train --algo trpo`, start to exit, against sb3-contrib's TRPO for 100k steps",
            f"{command['tfrl']:.1f} s against {command['peer']:.1f} s: **{command['peer'] / command['tfrl']:.2f}×**",
        ],
        ["Its peak memory", f"{command['peak_mb']:,} MB"],
        ["`--help`, and a mistyped flag", f"{answers['help']:.2f} s, {answers['mistake']:.2f} s"],
        workers_row("trpo", "TRPO on Hopper-v5 with defaults, 2 MPI workers against 1"),
        workers_row("trpo-shared", "The same beside one busy process"),
        workers_row("ppo", "PPO on Hopper-v5 with defaults, 2 MPI workers against 1"),
        workers_row("ppo-shared", "The same beside one busy process"),
        [
            "Time per step of recurrent PPO on whole episodes of about 22 steps, with a time limit of 250 against 25",
            f"{rates_by_limit['25'] / rates_by_limit['250']:.2f}×",
        ],
    ]
    return _markdown(["Measure", "Result"], rows)


def _race_result(race_name, library):
    """The median seconds, and the table's cell. A run that spent its budget counts as endless."""
    runs = [row[library] for name, row in results.read("races").items() if name.startswith(race_name)]
    times = [math.inf if steps is None else seconds for seconds, steps in runs]
    each_seed = " / ".join("never" if math.isinf(seconds) else f"{seconds:.1f}" for seconds in times)
    median = statistics.median(times)
    if math.isinf(median):
        return median, each_seed
    median_steps = statistics.median(math.inf if steps is None else steps for _, steps in runs)
    return median, f"**{median:.1f}** ({each_seed}), {median_steps:,.0f} steps"


def races():
    rows = []
    for name, race in RACES.items():
        tfrl_seconds, tfrl_cell = _race_result(name, "tfrl")
        sb3_seconds, sb3_cell = _race_result(name, "sb3")
        sbx_seconds, sbx_cell = _race_result(name, "sbx")
        peer_seconds = min(sb3_seconds, sbx_seconds)
        ratio = "none" if math.inf in (tfrl_seconds, peer_seconds) else f"**{peer_seconds / tfrl_seconds:.2f}×**"
        goal = _with_minus_signs(f"{race.goal:,}")
        rows.append([f"{race.env} to {goal}", race.algorithm, tfrl_cell, sb3_cell, sbx_cell, ratio])
    return _markdown(["Seconds", "Algorithm", "tfrl", "SB3", "SBX", "Ratio"], rows)


def _open_race_row(race, seed, runs):
    """A peer that was stopped would have taken longer, so the ratio is then a lower bound."""
    (seconds, steps), (peer_seconds, peer_steps) = runs["tfrl"], runs["sbx"]
    ours = "never" if steps is None else f"{seconds:,.0f}, {steps:,} steps"
    theirs = f"stopped at {peer_seconds:,.0f}" if peer_steps is None else f"{peer_seconds:,.0f}, {peer_steps:,} steps"
    ratio = f"**{'over ' if peer_steps is None else ''}{peer_seconds / seconds:.1f}×**"
    return [f"{race.env} to {race.goal:,}", seed, ours, theirs, "none" if steps is None else ratio]


def open_races():
    rows = []
    for name, runs in results.read("races").items():
        race_name, _, seed = name.partition("/")
        if race_name in OPEN_RACES:
            rows.append(_open_race_row(OPEN_RACES[race_name], seed, runs))
    return _markdown(["Seconds", "Seed", "tfrl's XQC", "SBX's SAC", "Ratio"], rows)


def by_seed(name, key):
    """The `score`, the `seconds` or the `curve` of each seed of a learning row."""
    runs = results.read("learning")
    return [runs[f"{name}/{seed}"][key] for seed in ROWS[name].seeds]


def _score_text(score):
    if abs(score) < 10:
        decimals = 2
    elif abs(score) < 200:
        decimals = 1
    else:
        decimals = 0
    return _with_minus_signs(f"{score:,.{decimals}f}")


def learning(names=None):
    """By default, the rows that have been trained and have a target."""
    if names is None:
        runs = results.read("learning")
        names = [name for name, row in ROWS.items() if row.target and f"{name}/{row.seeds[-1]}" in runs]

    def cells(name):
        row = ROWS[name]
        scores = by_seed(name, "score")
        target = "" if row.target is None else _with_minus_signs(f"{row.target:,}")
        return [
            f"`{name}`",
            f"{row.steps:,}",
            " / ".join(map(_score_text, scores)),
            f"**{_score_text(statistics.median(scores))}**",
            f"under {target}" if row.control else target,
            "yes" if row.is_met(scores) else "**no**",
            PUBLISHED.get(name, ""),
        ]

    return _markdown(["Row", "Steps", "Seeds", "Median", "Target", "Met", "Published"], map(cells, names))


def _on_each_task(title, suffix):
    """A row of the median return on each task of `FEW_STEPS`, and the mean minutes of a run."""
    names = [f"{task.lower()}-{suffix}" for task in FEW_STEPS]
    minutes = statistics.fmean(seconds for name in names for seconds in by_seed(name, "seconds")) / 60
    return [title, *(_score_text(statistics.median(by_seed(name, "score"))) for name in names), f"{minutes:.1f}"]


def _published_row(title, field):
    return [title, *(f"{getattr(each, field):,}" for each in FEW_STEPS.values()), ""]


def few_steps():
    rows = [
        _on_each_task("`td3`", "td3-100k"),
        _on_each_task("`td3`, with XQC's cheap parts", "td3-parts-100k"),
        _on_each_task("`sac`", "sac-100k"),
        _on_each_task("`sac`, with XQC's cheap parts", "sac-parts-100k"),
        _on_each_task("`sac`, preset `tqc`", "tqc-100k"),
        _on_each_task("`xqc`", "xqc-100k"),
        _published_row("Published: SAC", "published_sac"),
        _published_row("Published: the best", "best_published"),
    ]
    return _markdown(["Return after 100k steps", *FEW_STEPS, "Minutes a run"], rows)


def more_steps():
    rows = [_on_each_task("`xqc`", "xqc-300k"), _published_row("Published: the best", "best_published_at_300k")]
    return _markdown(["Return after 300k steps", *FEW_STEPS, "Minutes a run"], rows)


def cost():
    measured = results.read("scaling")
    rows = []
    for name in fnmatch.filter(measured, "cost-*"):
        case = name.removeprefix("cost-")
        algo, _, _ = case.partition("-")
        scaled = measured[name]
        usual = measured[f"cost-{algo}"]
        time_ratio = scaled["ms"] / usual["ms"]
        memory_ratio = scaled["added_mb"] / usual["added_mb"]
        rows.append([f"`{case}`", scaled["ms"], f"{time_ratio:.1f}×", scaled["added_mb"], f"{memory_ratio:.1f}×"])
    return _markdown(["Case", "Milliseconds an iteration", "Against the usual", "MB added", "Against the usual"], rows)


def memory():
    measured = results.read("scaling")
    kills = results.read("kills")["ddpg"]
    images = measured["image-replay"]
    save_seconds = measured["saving"]["seconds"]

    def growth_row(algo):
        growth = measured[f"growth-{algo}"]
        early_mb, late_mb = growth["mb"]
        measure = f"Memory growth of `{algo}` from {growth['steps']:,} steps to ten times that"
        return [measure, f"{late_mb - early_mb} MB", "50 MB"]

    def ratio_row(name, measure, target):
        usual_ms, ms = measured[name].values()
        return [measure, f"{ms:.3g} ms against {usual_ms:.3g} ms: {ms / usual_ms:.2f}×", target]

    sampling = "Sampling a round from 1e6 transitions against 1e5"
    priorities = "A round's updates at 1e6 steps with 3-step returns and priorities"
    rows = [
        growth_row("ppo"),
        growth_row("ddpg"),
        [
            "A replay of 84×84×3 images, and its checkpoint, against the raw bytes",
            f"{images['memory']}×, {images['checkpoint']}×",
            "1.1×",
        ],
        ratio_row("sampling", f"{sampling}, HalfCheetah", "1.5×"),
        ratio_row("sampling-her", f"{sampling}, FetchReach with HER", "1.5×"),
        ratio_row("priorities-sac", f"{priorities}, SAC on HalfCheetah", "1.3×"),
        ratio_row("priorities-dqn", f"{priorities}, DQN on CartPole", "1.3×"),
        [
            "Saving a replay of 1e6 HalfCheetah steps, and that as a share of the default interval",
            f"{save_seconds} s, {save_seconds / CHECKPOINT_SECONDS:.1%}",
            "5%",
        ],
        [
            "A DDPG run killed by SIGKILL and resumed, against an unbroken one",
            f"The same weights, replay and log after {kills['kills']} kills, {kills['during_saves']} during a save",
            "50 and 10",
        ],
    ]
    return _markdown(["Measure", "Result", "Target"], rows)


def synchronised():
    """The all-reduce is projected as rounds of recursive doubling."""
    step = results.read("speed")["synchronised-step"]
    rows = [
        [1, f"{step['alone']} µs", "measured"],
        [2, f"{step['two_ranks']} µs, of which the all-reduce is {step['all_reduce']} µs", "measured"],
    ]
    without_all_reduce = step["two_ranks"] - step["all_reduce"]
    one_round = step["all_reduce"] + NETWORK_MICROSECONDS
    for ranks in (8, 64, 512):
        rows.append([ranks, f"about {without_all_reduce + math.log2(ranks) * one_round:.0f} µs", "projection"])
    return _markdown(["Ranks", "One step of a 64×64 network on a tiny minibatch", ""], rows)


def projects():
    measured = results.read("projects")
    rows = []
    for env in ("CartPole", "HalfCheetah"):
        times = measured[f"actor-{env.lower()}"]
        result = f"{times['actor']:.1f} µs against {times['sb3']:.0f} µs: **{times['sb3'] / times['actor']:.1f}×**"
        rows.append([f"`trainer.actor()` on one observation of {env}, against SB3's `predict`", result])
        rows.append(["`trainer.predict` on the same", f"{times['predict']:.0f} µs"])
    trial = measured["trial"]
    result = f"{trial['trial']:.1f} s against {trial['cold']:.1f} s: **{trial['trial'] / trial['cold']:.2f}×**"
    rows.append(["A PPO trial's time outside training, against that of the train command", result])
    return _markdown(["Measure", "Result"], rows)


def offline():
    def row(title, name, key):
        scores = [seed[key] for row_name, seed in results.read("offline").items() if row_name.startswith(name)]
        return [title, " / ".join(map(_score_text, scores)), f"**{_score_text(statistics.median(scores))}**"]

    rows = [
        row("CartPole: PPO, cloned from 50 expert episodes", "cloning-ppo", "cloned"),
        row("Its worst evaluation in 20,000 more steps", "cloning-ppo", "least"),
        row("Hopper: cloned from the replay of a half-trained SAC", "iql", "cloned"),
        row("IQL on that replay, after 200,000 updates", "iql", "iql"),
    ]
    return _markdown(["Mean return", "Seeds", "Median"], rows)
