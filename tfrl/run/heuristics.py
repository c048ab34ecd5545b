"""Scoring a function on the episodes that trainers are evaluated on."""

import contextlib
from collections.abc import Callable

from tfrl.acting.function_player import FunctionPlayer
from tfrl.common.errors import UsageError, suggestion
from tfrl.common.messages import notice
from tfrl.common.types import Nested
from tfrl.config.base import Config
from tfrl.config.resolve import resolve
from tfrl.distributed.communicator import Communicator
from tfrl.envs.factory import EnvFactory
from tfrl.envs.kinds import EnvLike
from tfrl.envs.sources import EnvSources
from tfrl.reporting.evaluation import Evaluation
from tfrl.run.evaluator import Evaluator, ResetOptions, choose_games
from tfrl.run.interrupts import Interrupts

_SETTINGS = ("env_kwargs", "env_backend", "env_workers", "wrappers", "max_episode_steps", "action_masks", "log_info")


def evaluate_policy(
    function: Callable[..., Nested],
    env: EnvLike,
    episodes: int | None = None,
    seed: int = 0,
    *,
    reset_options: ResetOptions | None = None,
    **settings: object,
) -> Evaluation:
    """Score a heuristic on the episodes that `trainer.evaluate` plays for the same seed.

        tfrl.evaluate_policy(lambda observation: int(observation[3] > 0), "CartPole-v1", episodes=20)

    Args:
        function: From one observation to an action. Several episodes run at once, so to remember anything give it a
            parameter named `state`, and return the action and the next state. One named `action_mask` gets the mask.
            An object with such a `predict` method works too.
        env: As for a trainer.
        episodes: How many. By default 10.
        seed: Picks the episodes, as `eval_seed` does.
        reset_options: The `options` of each episode's `reset`.
        **settings: Any of `env_kwargs`, `env_backend`, `env_workers`, `wrappers`, `max_episode_steps`,
            `action_masks` and `log_info`.
    """
    if unknown := settings.keys() - set(_SETTINGS):
        name = min(unknown)
        raise UsageError(f"evaluate_policy takes no {name}.{suggestion(name, ('episodes', *_SETTINGS))}")
    player = FunctionPlayer(function)
    config = resolve(Config, {"env": env, "action_masks": player.needs_mask} | settings)
    games = choose_games(episodes, config.eval_episodes, seed, reset_options)
    alone = Communicator()
    factory = EnvFactory(config, alone, inference_only=True)
    with contextlib.closing(EnvSources(config, alone, factory.task, factory)) as envs:
        evaluation = Evaluation.of(Evaluator(config, envs, None, Interrupts(), alone).evaluate(player, games))
    for key in sorted(set(config.log_info) - evaluation.infos.keys()):
        notice(f"log_info: no info has had a number under {key!r}.")
    return evaluation
