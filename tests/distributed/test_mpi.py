import subprocess
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.support.trainers import command_line, everything, python, small, untimed
from tfrl.internals import xla_callback

needs_callback = pytest.mark.skipif(not xla_callback.is_available(), reason="XLA cannot call MPI in this TensorFlow")


def on_ranks(count, *arguments, **options):
    return python(Path(__file__).with_name("ranks.py"), *arguments, ranks=count, **options)


def test_large_values_go_in_several_messages_and_every_rank_gets_its_export():
    on_ranks(2, "large_values_and_exports")


def test_one_two_and_four_workers_make_the_same_update():
    for count in (1, 2, 4):
        on_ranks(count, "full_batch_updates")
    alone = np.load("1.npz")
    for count in (2, 4):
        for name, values in np.load(f"{count}.npz").items():
            np.testing.assert_allclose(values, alone[name], rtol=1e-3, atol=2e-5, err_msg=name)


def test_every_algorithm_keeps_its_ranks_bit_identical():
    on_ranks(2, "ranks_stay_identical")


def test_ranks_have_their_own_workers_vector_environments_and_agents():
    on_ranks(2, "other_simulators")


def test_ranks_evaluate_clone_fine_tune_and_learn_offline_together():
    on_ranks(2, "projects")


def test_statistics_adam_threads_early_stops_and_settings_across_two_ranks():
    on_ranks(2, "small_cases")


@needs_callback
def test_collectives_keep_their_order_within_xla_and_agree_with_separate_kernels():
    on_ranks(2, "within_xla")


@needs_callback
def test_an_error_in_a_collective_within_xla_ends_the_job():
    done = on_ranks(2, "fail_within_xla", status=None, timeout=90)
    assert "Rank 1: Traceback" in done.stderr and "ZeroDivisionError" in done.stderr


def test_two_workers_resume_exactly_and_one_can_take_over():
    on_ranks(2, "stop_and_finish")
    small("DDPG", "Pendulum-v1", num_envs=1, run_dir="grown").train(100)
    assert "could not be restored" not in on_ranks(2, "resume", "ppo-stopped", "ddpg-her-stopped", "grown").stderr
    for case in ("ppo", "ddpg-her"):
        whole, resumed = tfrl.load(f"{case}-whole"), tfrl.load(f"{case}-stopped")
        np.testing.assert_array_equal(everything(resumed), everything(whole))
        np.testing.assert_equal(untimed(resumed.history), untimed(whole.history))
        assert tfrl.load(f"{case}-alone", run_eagerly=True).train(150)["steps"] == list(range(24, 169, 24))
        assert len(list(Path(f"{case}-whole/tensorboard").iterdir())) == 1
    grown = tfrl.load("grown")
    assert grown.config.num_envs == 2 and len(grown.replay) == grown.steps == 248


@pytest.mark.parametrize(
    ("how", "shown"), [("raise", "Rank 1: Traceback"), ("exit", "rank 1 exited"), ("kill", "Killed")]
)
def test_one_failing_rank_ends_the_job_and_shows_why(how, shown):
    done = on_ranks(2, "fail", how, status=None, timeout=30)
    assert shown in done.stderr + done.stdout


def test_an_environment_that_fails_on_one_rank_ends_the_command_with_a_checkpoint():
    Path("faulty.py").write_text(
        "import tfrl.distributed\nfrom tests.support.envs import Counter\n"
        "class Faulty(Counter):\n"
        "    def step(self, action):\n"
        "        return 1 / 0 if tfrl.distributed.world().rank and len(self.received) == 20 else super().step(action)\n"
    )
    flags = "--algo vpg --env faulty:Faulty --workers 2 --num-envs 2 --rollout-steps 8 --run-eagerly --run-dir run"
    done = python("-m", "tfrl.train", *flags.split(), status=None, timeout=90)
    assert "Rank 1: Traceback" in done.stderr and "ZeroDivisionError" in done.stderr
    assert Path("run/checkpoints/step-000000000032.npz").exists()


def test_a_launcher_that_gives_only_a_port_starts_one_job_and_not_lone_copies():
    launcher, *rest = command_line("-c", "import tfrl; print(tfrl.distributed.world().size)", ranks=2)
    done = subprocess.run([launcher, "-pmi-port", *rest], capture_output=True, text=True, timeout=60)
    assert "".join(done.stdout.split()) == "22"


@pytest.mark.parametrize(
    ("arguments", "ranks", "variables", "message"),
    [
        (["--workers", "2"], 1, {"MPI4PY_LIBMPI": "/absent/libmpi.so"}, "pip install mpich"),
        ([], 2, {"MPI4PY_LIBMPI": "/absent/libmpi.so"}, "no MPI library loads"),
        ([], 1, {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"}, "do not match"),
        (["--num-envs", "1"], 2, {}, "cannot share"),
        (["--env", "CartPol-v1"], 2, {}, "Did you mean"),
    ],
)
def test_a_job_that_cannot_work_gets_one_message(arguments, ranks, variables, message):
    done = python("-m", "tfrl.train", "--algo", "ppo", *arguments, ranks=ranks, status=2, timeout=60, **variables)
    assert done.stderr.count("error:") == 1 and message in done.stderr


def test_a_single_process_needs_no_mpi_library():
    code = "import sys, tfrl; tfrl.VPG(rollout_steps=4, run_eagerly=True).train(1); print('mpi4py.MPI' in sys.modules)"
    assert python("-c", code, MPI4PY_LIBMPI="/absent/libmpi.so").stdout.endswith("False\n")
