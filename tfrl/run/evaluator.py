"""A run's evaluations: which episodes, in which environments, and without disturbing training."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from tfrl.acting.actors import Runtime
from tfrl.acting.agent import Agent
from tfrl.acting.collector import Collector
from tfrl.acting.evaluation import NoiseFactory, run_episodes
from tfrl.acting.training_episodes import TrainingEpisodes
from tfrl.common.messages import notice
from tfrl.common.streams import GlobalGenerators, Stream, derived_seed, separate_global_generators
from tfrl.config.base import Config
from tfrl.distributed.communicator import Communicator
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvFactory
from tfrl.envs.scores import EpisodeResult
from tfrl.models.layers import check_weights_are_finite
from tfrl.reporting.video import filming
from tfrl.run.interrupts import Interrupts

#: Evaluation makes a copy of the environment for each so many episodes, within the limits below.
EPISODES_PER_COPY = 20
MIN_COPIES = 5
MAX_COPIES = 256
MAX_COPIES_WITH_IMAGES = 8


@dataclasses.dataclass(frozen=True)
class Evaluator:
    config: Config
    agent: Agent
    runtime: Callable[[], Runtime]
    envs: EnvFactory
    #: `None` for a trainer that does not train.
    training_episodes: TrainingEpisodes | None
    interrupts: Interrupts
    communicator: Communicator

    def evaluate(
        self, episodes: int, seed: int, make_noise: NoiseFactory | None, video: Path | None
    ) -> list[EpisodeResult]:
        """Run all episodes on this rank, and record them if `video` names a file."""
        seeds = [derived_seed(seed, Stream.EVALUATION, number) for number in range(episodes)]
        return self._run(seeds, make_noise, lambda: None, video)

    def evaluate_together(self, seed: int) -> list[EpisodeResult]:
        """The evaluation during training. The ranks share the episodes, and each gets all results."""
        numbers = self.communicator.share(self.config.eval_episodes)
        seeds = [derived_seed(seed, Stream.PERIODIC_EVALUATION, number) for number in numbers]
        with self.communicator.together(), self.interrupts.breakable():
            results = self._run(seeds, None, self.interrupts.check, None) if seeds else []
        return [result for share in self.communicator.gather_all(results) for result in share]

    def environments(self) -> EnvBatch:
        """The copies for evaluation. All later evaluations use these, so that what the user does to them lasts."""
        return self.envs.for_evaluation(self._copies_for(self.config.eval_episodes), fix_size=True)

    def _run(
        self, seeds: list[int], make_noise: NoiseFactory | None, before_step: Callable[[], None], video: Path | None
    ) -> list[EpisodeResult]:
        check_weights_are_finite(self.agent.networks, "the policy cannot be evaluated")
        if self.envs.has_one_instance and self.training_episodes is not None:
            self.training_episodes.mark_out_of_sync()
        runtime = self.runtime()
        with separate_global_generators(seeds[0]), contextlib.ExitStack() as stack:
            if video is None:
                envs = self.envs.for_evaluation(self._copies_for(len(seeds)))
            else:
                env, before_step = stack.enter_context(filming(self.envs, video))
                envs = self.envs.video_batch(env)
            GlobalGenerators.seed(seeds[0])  # again, since making environments may have drawn from them
            if self.communicator.size == 1:  # other ranks may not be evaluating, and could not follow
                stack.enter_context(self.interrupts.breakable())
            results = run_episodes(
                Collector(self.agent, envs), runtime.actor(envs.size), seeds, make_noise, before_step
            )
        if cut := [result for result in results if result.cut]:
            notice(
                f"Evaluation stopped {len(cut)} episodes at its limit of {self.envs.task.wait_limit:,} steps. "
                "Set max_episode_steps for another."
            )
        return results

    def _copies_for(self, episodes: int) -> int:
        """Many copies make many short episodes quick, and few keep heavy environments cheap."""
        num_envs = self.config.num_envs
        if self.config.eval_every == 0:  # the run has never needed more, and a simulator may not allow more
            return min(episodes, num_envs)
        has_images = any(part.is_image for part in self.agent.observations.parts)
        most = MAX_COPIES_WITH_IMAGES if has_images else MAX_COPIES
        copies = max(num_envs, MIN_COPIES, min(episodes // EPISODES_PER_COPY, most))
        return min(episodes, copies)
