"""`trainer.envs` and `trainer.eval_envs`."""

import gymnasium
import numpy as np
import pytest

import tfrl
from tests.support.simulators import Wander
from tests.support.trainers import everything, iterate, small


class Curriculum(tfrl.Callback):
    """It sets a value only now and then, so a resumed run has it only if a checkpoint did."""

    def on_iteration_end(self, trainer, metrics):
        if trainer.iterations in (1, 2):
            trainer.envs.set_attr("wind", [0.25 * trainer.iterations, -0.5])


@pytest.mark.parametrize("workers", [0, 2])
def test_attributes_and_methods_are_reached_through_wrappers(workers):
    class Scaled(Wander):
        def scaled(self, factor, offset):
            return factor * self.wind + offset

    trainer = small("PPO", lambda: gymnasium.wrappers.TimeLimit(Scaled(), 5), env_workers=workers, eval_episodes=2)
    trainer.envs.set_attr("wind", [1.0, 2.0])
    assert trainer.envs.call("scaled", 10, offset=1) == (11, 21)
    assert trainer.eval_envs.get_attr("wind") == (0, 0)
    calm = trainer.evaluate().mean_return
    trainer.eval_envs.set_attr("wind", 100.0)
    assert trainer.evaluate().mean_return < -190 < calm
    with pytest.raises(tfrl.UsageError, match="no attribute 'wnd'. Did you mean"):
        trainer.envs.get_attr("wnd")
    with pytest.raises(tfrl.UsageError, match="each of 2 environments, and this one has 3"):
        trainer.envs.set_attr("wind", [1, 2, 3])
    assert iterate(trainer)["steps"] == [16]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_curriculum_that_changes_episodes_in_progress_resumes_exactly(workers, capsys):
    settings = {"rollout_steps": 2, "env_workers": workers}
    whole = small("PPO", Wander, **settings)
    iterate(whole, 6, callbacks=[Curriculum()])
    iterate(small("PPO", Wander, run_dir="run", **settings), 3, callbacks=[Curriculum()])
    resumed = small("PPO", Wander, run_dir="run", resume_if_exists=True, **settings)
    assert resumed.envs.get_attr("wind") == (0.5, -0.5)
    iterate(resumed, 3, callbacks=[Curriculum()])
    np.testing.assert_array_equal(everything(resumed), everything(whole))
    assert "could not be restored" not in capsys.readouterr().err


def test_a_resume_does_not_set_again_what_the_environment_has_since_changed():
    class Calming(Wander):
        def reset(self, **options):
            self.wind = 0.0
            return super().reset(**options)

    first, resumed = (small("PPO", Calming) for _ in range(2))
    first.envs.set_attr("wind", 1.0)
    iterate(first, 3)
    first.save("snapshot")
    resumed.restore("snapshot")
    np.testing.assert_array_equal(resumed.collect().rewards, first.collect().rewards)


def test_restoring_takes_back_what_was_set_since():
    trainer = small("PPO", Wander)
    iterate(trainer)
    trainer.save("snapshot")
    expected = trainer.collect().rewards
    trainer.envs.set_attr("wind", 1.0)
    trainer.restore("snapshot")
    assert trainer.envs.get_attr("wind") == (0, 0)
    np.testing.assert_array_equal(trainer.collect().rewards, expected)
