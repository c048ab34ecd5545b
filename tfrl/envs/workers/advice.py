"""Telling the user, once, when worker processes would clearly speed up a run."""

import time

from tfrl.common.messages import notice

#: The first rollouts are not timed, since tracing and compiling lie between them.
SKIPPED_ROLLOUTS = 3
#: The run is judged once collecting has taken this many seconds.
JUDGE_AFTER_SECONDS = 3.0
#: Workers clearly pay from this many seconds a step on, if collecting takes this share of the time.
LEAST_STEP_SECONDS = 150e-6
LEAST_SHARE = 0.6


class WorkerAdvice:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._is_done = False
        self._rollouts = 0
        self._steps = 0
        self._seconds_collecting = 0.0

    def note(self, steps: int, seconds: float) -> None:
        """Call this after each rollout, with its steps and how long it took."""
        self._rollouts += 1
        if self._rollouts <= SKIPPED_ROLLOUTS:
            self._began = time.monotonic()
            self._cpu_began = time.process_time()
            return
        self._steps += steps
        self._seconds_collecting += seconds
        if self._is_done or self._seconds_collecting < JUDGE_AFTER_SECONDS:
            return
        self._is_done = True
        all_seconds = time.monotonic() - self._began
        mostly_waits = time.process_time() - self._cpu_began < all_seconds / 2
        step_seconds = self._seconds_collecting / self._steps
        share = self._seconds_collecting / all_seconds
        if step_seconds > LEAST_STEP_SECONDS and share > LEAST_SHARE and (self._cores > 1 or mostly_waits):
            notice(
                f"Collecting takes {share:.0%} of the time, at {1000 * step_seconds:.2g} ms a step. "
                "env_workers=auto (--env-workers auto) would step the environments in parallel."
            )
