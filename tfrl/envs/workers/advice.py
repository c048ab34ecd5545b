"""Telling the user, once, when worker processes would clearly speed up a run."""

import time

from tfrl.common.messages import notice

#: The run is judged once its environments have taken this many seconds.
JUDGE_AFTER_SECONDS = 3.0
#: Workers clearly pay from this many seconds a step on, if the environments take this share of the time.
LEAST_STEP_SECONDS = 150e-6
LEAST_SHARE = 0.6


class WorkerAdvice:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._is_done = False
        self._rollouts = 0
        self._steps = 0

    def note(self, steps: int, env_seconds: float) -> None:
        """Call this after each rollout, with its steps and the seconds in environments so far."""
        self._rollouts += 1
        if self._rollouts <= 3:  # compiling would count as time outside the environments
            self._steps = 0
            self._env_seconds_before = env_seconds
            self._began = time.monotonic()
            self._cpu_began = time.process_time()
            return
        self._steps += steps
        env_seconds -= self._env_seconds_before
        if self._is_done or env_seconds < JUDGE_AFTER_SECONDS:
            return
        self._is_done = True
        seconds = time.monotonic() - self._began
        mostly_waits = time.process_time() - self._cpu_began < seconds / 2
        step_seconds = env_seconds / self._steps
        share = env_seconds / seconds
        if step_seconds > LEAST_STEP_SECONDS and share > LEAST_SHARE and (self._cores > 1 or mostly_waits):
            notice(
                f"The environments take {share:.0%} of the time, at {1000 * step_seconds:.2g} ms a step. "
                "env_workers=auto (--env-workers auto) would step them in parallel."
            )
