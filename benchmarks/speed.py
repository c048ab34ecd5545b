"""Speed beside Stable-Baselines3 and SBX, in turn, as medians of 3. Run it on an idle machine."""

import csv
import functools
import json
import subprocess
import sys

from benchmarks import peers, results
from benchmarks.processes import json_from, medians, mpiexec, rates_in_turn, whole_process
from benchmarks.workloads import WORKLOADS

PEER_TRPO = """
import sys, torch
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
torch.set_num_threads(int(sys.argv[1]))
TRPO("MlpPolicy", make_vec_env("CartPole-v1", 8), n_steps=256).learn(100_000)
"""


def workload_rates(name):
    workload = WORKLOADS[name]
    contender = ["-m", "benchmarks.contenders", name]
    commands = {"tfrl": [sys.executable, *contender, "tfrl"]}
    if workload.num_envs > 1 and not workload.env_workers:
        commands["tfrl-2"] = [*mpiexec(2), *commands["tfrl"]]
    for library in [*peers.SB3, "sbx"] if workload.is_in_sbx else peers.SB3:
        for stepping in workload.peer_stepping:
            commands[f"{library} {stepping}"] = [peers.python(), *contender, library, stepping]
    return rates_in_turn(commands)


def check_solved_and_exported(folder):
    (run,) = folder.glob("runs/*")
    *_, last_row = csv.DictReader((run / "progress.csv").read_text().splitlines())
    assert float(last_row["eval/mean_return"]) >= 475
    assert (run / "policy/saved_model.pb").exists()


def default_command():
    peaks_mb = []

    def tfrl_seconds():
        usage = whole_process("-m", "tfrl.train", "--algo", "trpo", check=check_solved_and_exported)
        peaks_mb.append(round(usage.peak_mb))
        return usage.seconds

    def peer_seconds(threads):
        return whole_process("-c", PEER_TRPO, str(threads), python=peers.python()).seconds

    best_threads = min((1, 2), key=peer_seconds)
    seconds = medians({"tfrl": tfrl_seconds, "peer": lambda: peer_seconds(best_threads)})
    return seconds | {"peak_mb": max(peaks_mb)}


def quick_answers():
    return medians(
        {
            "help": lambda: whole_process("-m", "tfrl.train", "--help").seconds,
            "mistake": lambda: whole_process("-m", "tfrl.train", "--algo", "ppo", "--gama", "1", status=2).seconds,
        }
    )


def tfrl_command(algorithm, ranks=1, **settings):
    return [*mpiexec(ranks), sys.executable, "-m", "benchmarks.stopwatch", algorithm, json.dumps(settings)]


def two_workers(algorithm):
    return rates_in_turn({str(ranks): tfrl_command(algorithm, ranks, env="Hopper-v5") for ranks in (1, 2)})


def two_workers_beside_a_busy_process(algorithm):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return two_workers(algorithm)
        finally:
            busy.kill()


def synchronised_step():
    alone = json_from("-m", "benchmarks.probes", "gradient_step")
    together = json_from("-m", "benchmarks.probes", "gradient_step", ranks=2)
    return {"alone": alone["step"], "two_ranks": together["step"], "all_reduce": together["all_reduce"]}


def long_time_limit():
    """Recurrent PPO on whole episodes of about 22 steps, with a time limit of 25 and of 250."""
    settings = {"sequence_model": "gru", "whole_episodes": True, "learning_rate": 0}
    return rates_in_turn({str(limit): tfrl_command("PPO", max_episode_steps=limit, **settings) for limit in (25, 250)})


ROWS = {name: functools.partial(workload_rates, name) for name in WORKLOADS} | {
    "default-command": default_command,
    "quick-answers": quick_answers,
    "workers-trpo": lambda: two_workers("TRPO"),
    "workers-ppo": lambda: two_workers("PPO"),
    "workers-trpo-shared": lambda: two_workers_beside_a_busy_process("TRPO"),
    "workers-ppo-shared": lambda: two_workers_beside_a_busy_process("PPO"),
    "synchronised-step": synchronised_step,
    "long-time-limit": long_time_limit,
}

if __name__ == "__main__":
    results.measure_rows("speed", __doc__, ROWS)
