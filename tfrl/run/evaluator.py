"""A run's evaluations: which episodes, in which environments, and without disturbing training."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tfrl.acting.evaluation import Episodes, Player, run_episodes
from tfrl.acting.training_episodes import TrainingEpisodes
from tfrl.acting.trajectory import Steps
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.streams import GlobalGenerators, Stream, derived_seed, separate_global_generators
from tfrl.config.base import Config
from tfrl.config.fields import read_count
from tfrl.config.limits import MAX_REPEATS
from tfrl.distributed.communicator import Communicator
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvFactory
from tfrl.envs.group import Game
from tfrl.envs.kinds import Kind
from tfrl.envs.sources import EnvSources
from tfrl.reporting.evaluation import Played
from tfrl.reporting.video import filming
from tfrl.run.interrupts import Interrupts

#: Evaluation makes a copy of the environment for each so many episodes, within the limits below.
EPISODES_PER_COPY = 20
MIN_COPIES = 5
MAX_COPIES = 256
MAX_COPIES_WITH_IMAGES = 8

ResetOptions = Iterable[Mapping[str, object]]


def choose_games(
    episodes: int | None,
    default_episodes: int,
    seed: int,
    reset_options: ResetOptions | None = None,
    stream: Stream = Stream.EVALUATION,
) -> list[Game]:
    """The games that a user's arguments ask for. Each one's seed follows from `seed` and its number."""
    seed = read_count("seed", seed, low=0)
    if reset_options is None:
        count = read_count("episodes", default_episodes if episodes is None else episodes, high=MAX_REPEATS)
        return [Game(derived_seed(seed, stream, number)) for number in range(count)]
    entries = list(reset_options) if isinstance(reset_options, Iterable) else []
    if not entries or not all(isinstance(entry, Mapping) for entry in entries):
        raise UsageError('reset_options must be a list with a dict for each episode, such as [{"week": 0}].')
    if episodes is not None and read_count("episodes", episodes) != len(entries):
        raise UsageError(f"reset_options has {len(entries)} entries, one for each episode. Leave out episodes.")
    return [Game(derived_seed(seed, stream, number), dict(entry)) for number, entry in enumerate(entries)]


@dataclasses.dataclass(frozen=True)
class Evaluator:
    config: Config
    envs: EnvSources
    #: `None` for a trainer that steps no environment in training.
    training_episodes: TrainingEpisodes | None
    interrupts: Interrupts
    communicator: Communicator

    def evaluate(
        self,
        player: Player,
        games: Sequence[Game],
        video: Path | None = None,
        env: object = None,
        env_kwargs: Mapping[str, object] | None = None,
    ) -> Played:
        """Play all games on this rank, and film them if `video` names a file."""
        with separate_global_generators(games[0].seed), self.envs.for_one_evaluation(env, env_kwargs or {}) as factory:
            return self._run(factory, player, games, video=video).played

    def evaluate_together(self, player: Player, seed: int) -> Played:
        """The evaluation during training. The ranks share the episodes, and each gets all results."""
        numbers = self.communicator.share(self.config.eval_episodes)
        games = choose_games(None, self.config.eval_episodes, seed)[numbers.start : numbers.stop]
        played = Played([], {})
        with self.communicator.together(), self.interrupts.breakable():
            if games:
                played = self._run(self.envs.for_evaluation(), player, games, self.interrupts.check).played
        return Played.joined(self.communicator.gather_all(played))

    def record(self, player: Player, games: Sequence[Game]) -> Steps:
        """The steps of some games in the environment of training, so that nothing held out becomes data."""
        steps = self._run(self.envs.main, player, games, keep_steps=True).steps
        assert steps is not None
        return steps

    def environments(self) -> EnvBatch:
        """The copies for evaluation. All later evaluations use these, so that what the user does to them lasts."""
        factory = self.envs.for_evaluation()
        return factory.for_evaluation(self._copies_for(factory, self.config.eval_episodes), fix_size=True)

    def _run(
        self,
        factory: EnvFactory,
        player: Player,
        games: Sequence[Game],
        before_step: Callable[[], None] = lambda: None,
        video: Path | None = None,
        keep_steps: bool = False,
    ) -> Episodes:
        if self.training_episodes is not None and factory is self.envs.main and factory.has_one_instance:
            self.training_episodes.mark_out_of_sync()
        with separate_global_generators(games[0].seed), contextlib.ExitStack() as stack:
            if video is None:
                plays_in_turn = factory.task.kind is Kind.VECTOR and games[0].options is not None
                envs = factory.for_evaluation(1 if plays_in_turn else self._copies_for(factory, len(games)))
            else:
                env, before_step = stack.enter_context(filming(factory, video))
                envs = factory.video_batch(env)
            GlobalGenerators.seed(games[0].seed)  # again, since making environments may have drawn from them
            if self.communicator.size == 1:  # other ranks may not be evaluating, and could not follow
                stack.enter_context(self.interrupts.breakable())
            episodes = run_episodes(player, envs, games, before_step, keep_steps)
        if cut := [result for result in episodes.played.results if result.cut]:
            notice(
                f"Evaluation stopped {len(cut)} episodes at its limit of {factory.task.wait_limit:,} steps. "
                "Set max_episode_steps for another."
            )
        return episodes

    def _copies_for(self, factory: EnvFactory, episodes: int) -> int:
        """Many copies make many short episodes quick, and few keep heavy environments cheap."""
        num_envs = self.config.num_envs
        if self.config.eval_every == 0:  # the run has never needed more, and a simulator may not allow more
            return min(episodes, num_envs)
        has_images = any(part.is_image for part in factory.task.observations.parts)
        most = MAX_COPIES_WITH_IMAGES if has_images else MAX_COPIES
        if factory.task.kind is Kind.VECTOR:  # its episodes depend on its size, which so must not on the settings
            return min(episodes, most)
        copies = max(num_envs, MIN_COPIES, min(episodes // EPISODES_PER_COPY, most))
        return min(episodes, copies)
