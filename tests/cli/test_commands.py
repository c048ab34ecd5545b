import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.trainers import command_line, environment, python

TINY = ["--rollout-steps", "16", "--num-envs", "2", "--hidden-sizes", "4", "--no-jit-compile", "--eval-episodes", "1"]


def train(*arguments, **options):
    return python("-m", "tfrl.train", *arguments, **options)


def test_the_default_command_solves_cartpole_quietly_and_its_run_opens():
    done = train("--algo", "TRPO", TF_USE_LEGACY_KERAS="1", KERAS_BACKEND="jax")
    (run,) = Path("runs").iterdir()
    assert done.stderr == "" and "\x1b" not in done.stdout and "acting through LiteRT" in done.stdout
    assert {"config.json", "progress.csv", "tensorboard", "checkpoints", "policy"} <= set(os.listdir(run))
    result = json.loads(python("-m", "tfrl.evaluate", run, "--episodes", "20", "--json").stdout)
    assert result["mean_return"] >= 475 and len(result["returns"]) == len(result["lengths"]) == 20
    assert result["success_rate"] is None and result["cut_episodes"] == 0 and "learning on the CPU" in done.stdout
    assert (
        python("-m", "tfrl.export", run, "--out", "out", "--best", "--model-version", "3", "--format", "litert").stderr
        == ""
    )
    python("-m", "tfrl.plot", run, "--out", "curve.svg", "--y", "eval/mean_return")
    assert Path("out/3/policy.tflite").exists() and Path("curve.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "Give --algo"),
        ("train --algo trop", "Did you mean trpo?"),
        ("train --algo ppo --gama 0.9", "Did you mean --gamma?"),
        ("train --algo trpo --clip-range 0.1", "which is for ppo"),
        ("train --algo ppo --gamma 2", "at most 1"),
        ("train --algo ppo --learning-rate -1e-3", "at least 0"),
        ("train --algo ppo --gamma", "expected one argument"),
        ("train --algo ppo --config absent.toml", "Cannot read absent.toml"),
        ("train --algo ppo --workers 3 --num-envs 2", "cannot share num_envs=2"),
        ("train --algo ppo --resume-if-exists", "needs --run-dir"),
        ("train --algo ppo --seed 1 1", "different ones"),
        ("train --algo ppo --env CartPol-v1", "Did you mean CartPole-v1?"),
        ("train --algo ppo --num-envs 1e9", "at most 100,000"),
        ("train --algo ppo --hidden-sizes 1e7", "at most 32,768"),
        ("train --algo ppo --rollout-steps 1e12", "at most 100,000,000"),
        ("train --algo ppo --rollout-steps 1e6 --num-envs 1e3", "num_envs × rollout_steps must be at most"),
        ("train --algo dqn --batch-size 1e12", "at most 100,000,000"),
        ("train --config deep.toml", "deep.toml is nested more than 32 levels"),
        ("evaluate . --episodes 1e12", "at most 10,000,000"),
        ("train --resume .", "no checkpoint"),
        ("evaluate absent", "does not exist"),
        ("evaluate . --episode 3", "Did you mean --episodes?"),
        ("export .", "--out"),
    ],
)
def test_a_mistake_exits_2_with_one_line_and_without_tensorflow(arguments, message):
    command, *rest = arguments.split()
    Path("deep.toml").write_text(f"env_kwargs = {{a = {'[' * 2000}{']' * 2000}}}")
    Path("tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    done = python("-m", f"tfrl.{command}", *rest, status=2)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1 and not Path("runs").exists()


def test_help_lists_an_algorithms_settings_without_tensorflow():
    Path("tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    text = train("--algo", "ppo", "--help").stdout
    assert "--clip-range" in text and "--no-popart" in text and "--tau" not in text
    assert "--algo" in train("--help").stdout


def test_own_code_in_the_current_folder_gets_flags_in_their_order_of_precedence():
    Path("mine.py").write_text(
        "import dataclasses, gymnasium, keras, tfrl\n"
        "gymnasium.register('Mine-v0', 'tests.support.envs:Counter')\n"
        "def encoder(observations, actions): return keras.layers.Dense(3)\n"
        "class Mine(tfrl.VPG):\n"
        "    @dataclasses.dataclass(frozen=True)\n"
        "    class Config(tfrl.VPG.Config):\n"
        "        my_weight: float = 1.0\n"
    )
    Path("c.toml").write_text(
        'preset = "spinningup"\ngamma = 0.5\nmy-weight = 2\ncritic_epochs = 1\n[env_kwargs]\nreward = 2.0'
    )
    own = ["--algo", "mine:Mine", "--env", "mine:Mine-v0", "--encoder", "mine:encoder", "--my_weight", "3"]
    train(*own, *TINY, "--config", "c.toml", "--total-steps", "1e2", "--run-dir", "run")
    config = json.loads(Path("run/config.json").read_text())
    assert [config[name] for name in ("gae_lambda", "gamma", "my_weight", "total_steps")] == [0.97, 0.5, 3, 100]
    assert "Mean return 6.00" in python("-m", "tfrl.evaluate", "run", "--stochastic", "--trust").stdout


def test_a_terminal_gets_a_progress_bar():
    reader, terminal = pty.openpty()
    command = command_line("-m", "tfrl.train", "--algo", "vpg", *TINY, "--total-steps", "64")
    shown = b""
    with subprocess.Popen(command, stdout=terminal, env=environment(TERM="xterm")) as job:
        os.close(terminal)
        with contextlib.suppress(OSError):  # a terminal gives 4 kB at a time, and an error at its end
            while piece := os.read(reader, 2**16):
                shown += piece
    assert job.returncode == 0 and "━" in shown.decode() and "100%" in shown.decode()


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, "1"), (signal.SIGTERM, "2")])
def test_a_signal_leaves_a_checkpoint_and_the_command_that_resumes(number, workers):
    run = "it's a $run"
    start = ["--algo", "vpg", *TINY, "--run-dir", run, "--resume-if-exists", "--workers", workers, "--total-steps"]
    start[:0] = ["--wrappers", "gymnasium.wrappers:FlattenObservation"]  # which the resuming command has to trust
    with subprocess.Popen(
        command_line("-m", "tfrl.train", *start, "1e9"), stderr=subprocess.PIPE, text=True, env=environment()
    ) as job:
        log = Path(run, "progress.csv")
        while job.poll() is None and not (log.exists() and log.read_text().count("\n") > 3):
            time.sleep(0.1)
        rival = train(*start, "1e9", "--workers", "1", status=2)
        job.send_signal(number)
        advice = job.communicate(timeout=20)[1]
    assert "in use" in rival.stderr and job.returncode != 0
    steps = int(log.read_text().splitlines()[-1].split(",")[0])
    resume = shlex.split(next(line for line in advice.splitlines() if "--resume" in line))
    assert f"from step {steps:,}" in python(*resume[1:], "--total-steps", steps + 1).stdout
    if workers == "1":
        assert "is spent" in train(*start, steps + 1).stderr


def test_several_seeds_train_in_their_own_subfolders():
    done = train("--algo", "vpg", *TINY, "--total-steps", "64", "--seed", "3", "5", "--run-dir", "runs")
    assert [json.loads(Path(f"runs/seed-{seed}/config.json").read_text())["seed"] for seed in (3, 5)] == [3, 5]
    assert "seed 5: Mean return" in done.stdout


#: Can be open once, draws from the global generators, and logs its rewards without flushing.
RIG = """
import gymnasium, numpy as np, random
class Rig(gymnasium.Env):
    observation_space, action_space, is_open = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2), False
    log = open('rewards.log', 'a')
    def __init__(self):
        assert not Rig.is_open
        Rig.is_open = True
    def close(self):
        Rig.is_open = False
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, 'f'), {}
    def step(self, action):
        self.time += 1
        reward = np.random.normal() + random.random()
        print(reward, file=self.log)
        return np.zeros(1, 'f'), reward, self.time == 4, False, {}
"""


def test_a_command_opens_one_simulator_seeds_and_saves_the_global_generators_and_exits_normally():
    def returns(run):
        return [row.split(",")[2] for row in Path(run, "progress.csv").read_text().splitlines()[1:]]

    Path("rig.py").write_text(RIG)
    flags = "--algo vpg --env rig:Rig --num-envs 1 --eval-every 0 --rollout-steps 8 --baseline zero --run-eagerly"
    # As in the shell of `srun -n4 --pty`, on a cluster whose MPI is not loaded.
    cluster = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "MPI4PY_LIBMPI": "/absent/libmpi.so"}
    train(*flags.split(), "--workers", "1", "--total-steps", "32", "--run-dir", "whole", **cluster)
    assert len(Path("rewards.log").read_text().splitlines()) == 32 + 10 * 4
    train(*flags.split(), "--total-steps", "16", "--run-dir", "halves")
    train("--resume", "halves", "--total-steps", "32", "--env", "rig:Rig")
    assert returns("halves") == returns("whole") and len(set(returns("whole"))) == 4
    assert "over 10 episodes" in python("-m", "tfrl.evaluate", "whole", "--trust", **cluster).stdout
