"""Control groups, launchers and GPUs, each stood in for by files, variables or TensorFlow's config functions."""

import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import Noise
from tests.support.trainers import iterate, small
from tfrl.common.devices import device_name
from tfrl.distributed import Communicator, launch, machine, startup

VERSION_2 = ("0::/job/step", {"job/memory.max": "2000000000", "job/step/memory.max": "max", "job/cpu.max": "100 100"})
VERSION_1 = (
    "4:memory:/job\n2:cpu,cpuacct:/job",
    {
        "memory/memory.limit_in_bytes": "2000000000",
        "cpu/job/cpu.cfs_quota_us": "50",
        "cpu/job/cpu.cfs_period_us": "100",
    },
)


def in_cgroup(monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cgroup", name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", Path("cgroup"))
    monkeypatch.setattr(machine, "OWN_CGROUPS", Path("cgroup/own"))


@pytest.mark.parametrize("cgroup", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_a_control_groups_limits_count(monkeypatch, cgroup):
    in_cgroup(monkeypatch, *cgroup)
    monkeypatch.setattr(machine, "usable_cores", lambda: set(range(8)))
    assert (machine.memory_limit(), machine.core_count()) == (2_000_000_000, 1)


def test_the_replay_is_refused_only_for_what_the_budget_would_fill(monkeypatch):
    in_cgroup(monkeypatch, *VERSION_2)
    frames = lambda: Noise(spaces.Box(0, 255, (30, 30, 100), np.uint8))  # noqa: E731
    trainer = small("DDPG", frames, buffer_size=10**7, total_steps=1000)
    assert iterate(trainer)["steps"] == [16]
    with pytest.raises(tfrl.UsageError, match=r"needs 10.5 GB for 100,000 steps, and this process can have 2.0 GB"):
        trainer.train(100_000)


SLURM = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}


@pytest.mark.parametrize(
    ("variables", "size"),
    [(SLURM, 4), (SLURM | {"SLURM_PTY_PORT": "1"}, 1), (SLURM | {"SLURM_PTY_PORT": "1", "PMI_SIZE": "2"}, 2)],
)
def test_a_slurm_shell_is_one_process_unless_mpiexec_starts_more(monkeypatch, variables, size):
    monkeypatch.setattr(os, "environ", variables)
    assert launch.launched_size() == size


class Gpus:
    """Two of three GPUs are visible."""

    def __init__(self, monkeypatch, growth=None):
        self.visible = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in (1, 2)]
        self.growth = dict.fromkeys(self.visible, growth)
        monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: self.visible)
        monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpus, kind: setattr(self, "visible", gpus))
        monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda gpu: None)
        monkeypatch.setattr(tf.config.experimental, "get_memory_growth", self.growth.get)
        monkeypatch.setattr(tf.config.experimental, "set_memory_growth", self.growth.__setitem__)
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"device_name": "Model X"})


@pytest.mark.parametrize(("chosen", "expected"), [(None, True), (False, False)])
def test_gpu_memory_grows_unless_the_user_chose_otherwise(monkeypatch, chosen, expected):
    gpus = Gpus(monkeypatch, chosen)
    startup._share_gpus(Communicator())
    assert list(gpus.growth.values()) == [expected] * 2 and len(gpus.visible) == 2


def test_a_rank_takes_one_of_the_gpus_that_the_user_left_visible_and_names_it(monkeypatch):
    Gpus(monkeypatch)
    third_rank = Communicator()
    third_rank.size, third_rank.local_rank = 4, 3
    startup._share_gpus(third_rank)
    assert device_name() == "GPU:2 (Model X)"
