"""Measure the policy of a run, which may still be training."""

import contextlib
import dataclasses
import json
import sys

from tfrl.cli.parser import Parser
from tfrl.cli.running import open_for_inference, run_command
from tfrl.common.errors import UsageError
from tfrl.config.base import Config
from tfrl.config.fields import read_optional_count, settings_of
from tfrl.config.limits import MAX_REPEATS


def main(arguments: list[str]) -> None:
    parser = Parser("evaluate", __doc__)
    parser.add_argument("run", metavar="RUN", help="A run folder or a snapshot.")
    parser.add_argument("--episodes", metavar="N", help="How many episodes or trials. Unset: the run's eval_episodes.")
    parser.add_argument("--seed", metavar="S", help="Picks the episodes. Unset: the run's eval_seed.")
    parser.add_argument("--env", help="Any environment with matching spaces. Unset: the run's eval_env, or its env.")
    parser.add_argument("--env-kwargs", metavar="JSON", default="{}", help="Keyword arguments that override its own.")
    parser.add_argument("--reset-options", metavar="JSON", help="A list with the options of each episode's reset.")
    parser.add_argument("--stochastic", action="store_true", help="Sample actions, or add the exploration noise.")
    parser.add_argument("--best", action="store_true", help="Use the policy that evaluated best in training.")
    parser.add_argument("--json", action="store_true", help="Print the results as one JSON object.")
    parser.add_argument(
        "--video", metavar="FILE", help="Record the episodes as .mp4, .webm or .gif. Unset --episodes: one."
    )
    parser.add_trust()
    options = parser.parse_all(arguments)
    episodes = read_optional_count("episodes", options.episodes, high=MAX_REPEATS)
    seed = read_optional_count("seed", options.seed, low=0)
    env_kwargs = settings_of(Config)["env_kwargs"].read(options.env_kwargs)
    reset_options = None if options.reset_options is None else _read_list(options.reset_options)

    # Environments print too, and stdout is for the result.
    with (
        contextlib.redirect_stdout(sys.stderr),
        open_for_inference(options.run, options.trust, options.best, options.env) as trainer,
    ):
        if options.stochastic and not trainer.is_stochastic:
            raise UsageError(f"--stochastic would be ignored: {trainer.title} acts without noise. Remove it.")
        result = trainer.evaluate(
            episodes,
            not options.stochastic,
            seed,
            options.video,
            env=options.env,
            env_kwargs=env_kwargs,
            reset_options=reset_options,
        )
    print(json.dumps(dataclasses.asdict(result)) if options.json else result)


def _read_list(text: str) -> list[dict[str, object]]:
    try:
        entries = json.loads(text)
    except (json.JSONDecodeError, RecursionError):
        entries = None
    if not isinstance(entries, list):
        raise UsageError(f"""--reset-options must be a JSON list such as '[{{"week": 0}}]', not {text!r}.""")
    return entries


if __name__ == "__main__":
    run_command(main)
