"""The limit of Gymnasium's `TimeLimit` wrapper.

This gains no speed. The wrapper's public `spec` states the limit only for an environment that has an id. Without
this, any other needs an `episode_bound` attribute where tfrl asks for a bound on its episodes.
"""

from gymnasium.wrappers import TimeLimit

from tfrl.internals.switch import internals_allowed


def steps_allowed(wrapper: TimeLimit) -> int | None:
    if internals_allowed() and hasattr(wrapper, "_max_episode_steps"):
        return wrapper._max_episode_steps
    return wrapper.spec.max_episode_steps if wrapper.spec else None
