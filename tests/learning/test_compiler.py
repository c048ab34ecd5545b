import numpy as np

import tfrl
from tests.support.trainers import everything, iterate, small
from tfrl.learning import compiler


def test_an_update_is_traced_once_and_needs_no_internals_of_tensorflow(monkeypatch):
    traces = []

    class Counting(tfrl.DDPG):
        def critic_target(self, batch):
            traces.append(self)
            return super().critic_target(batch)

    quick, plain = (small(Counting, run_eagerly=False, jit_compile=False) for _ in range(2))
    iterate(quick, 3)
    monkeypatch.setattr(compiler, "is_tested_release", lambda: False)
    iterate(plain, 3)
    assert traces == [quick, plain]
    np.testing.assert_array_equal(everything(plain), everything(quick))
