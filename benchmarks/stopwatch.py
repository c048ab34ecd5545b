"""Timing steady training in turns, as `processes.Contender` directs."""

import json
import statistics
import sys
import tempfile
import time

#: The least length of a turn.
TURN_SECONDS = 5


class Stopwatch:
    """After a warm-up that covers all compilation, times whole iterations once for each line of input."""

    def __init__(self, warm_up_steps):
        self.is_stopped = False
        self._warm_up_steps = warm_up_steps
        self._turn_began = None
        self._steps_before_turn = 0

    def should_stop(self, steps):
        """Call this between iterations. At the end of a turn it prints the rate, and waits for the next."""
        if self.is_stopped:
            return True
        if self._turn_began is None:
            if steps >= self._warm_up_steps:
                self._end_turn(steps, rate=0)
        elif (seconds := time.perf_counter() - self._turn_began) > TURN_SECONDS:
            self._end_turn(steps, rate=(steps - self._steps_before_turn) / seconds)
        return self.is_stopped

    def _end_turn(self, steps, rate):
        print("rate", rate, flush=True)
        self.is_stopped = sys.stdin.readline() != "go\n"
        self._steps_before_turn = steps
        self._turn_began = time.perf_counter()


def time_tfrl(algorithm, stopwatch, **settings):
    """Train until the stopwatch stops. Then print the microseconds a step in collecting and in updating."""
    import tfrl

    class Timer(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            if trainer.communicator.rank == 0:
                trainer.stop_training = stopwatch.should_stop(trainer.steps)

    with tempfile.TemporaryDirectory() as folder:
        trainer = getattr(tfrl, algorithm)(run_dir=folder, eval_every=0, verbose=0, **settings)
        history = trainer.train(10**9, callbacks=[Timer()])
    if trainer.communicator.rank == 0:
        steps = history["steps"][-1] - history["steps"][-2]
        seconds = {phase: statistics.median(history[f"time/{phase}"]) for phase in ("collect", "update")}
        print("split", json.dumps({phase: round(1e6 * each / steps, 1) for phase, each in seconds.items()}))


if __name__ == "__main__":
    algorithm, settings = sys.argv[1:]
    time_tfrl(algorithm, Stopwatch(warm_up_steps=3 * 2048), **json.loads(settings))
