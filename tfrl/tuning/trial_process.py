"""A process that runs trials one after another, so that only the first waits for TensorFlow to start."""

import copy
import gc
import math
import pickle
import sys
import traceback
from multiprocessing.connection import Connection

import psutil

from tfrl.common.errors import EnvError, NumericalError, UsageError
from tfrl.common.streams import GlobalGenerators
from tfrl.config.base import Config
from tfrl.envs.workers.main import die_with_trainer
from tfrl.envs.workers.messages import Channel
from tfrl.envs.workers.shipping import register_ids
from tfrl.loading import find_callbacks, find_trainer_class
from tfrl.tuning.messages import Ending, Job, Score

#: TensorFlow keeps some memory of every trainer. A process is replaced once it has this much more than at first.
MAX_GROWTH_BYTES = 400 * 2**20


def run_trial(job: Job, own_settings: dict[str, object], channel: Channel) -> float:
    """Train, and return the last score."""
    from tfrl.callbacks import Callback
    from tfrl.reporting.history import Row
    from tfrl.trainer import Trainer

    class Reporter(Callback):
        stage = 0

        def on_row_complete(self, trainer: Trainer, metrics: Row) -> None:
            config = trainer.config
            stage = trainer.steps // (config.steps_between_evaluations or math.ceil(config.total_steps / 10))
            value = metrics.get(config.best_metric, math.nan)
            if stage > self.stage and not math.isnan(value) and trainer.steps < config.total_steps:
                self.stage = stage
                channel.send(pickle.dumps(Score(stage, value)))
                trainer.stop_training |= pickle.loads(channel.receive())

    settings = job.settings | own_settings
    GlobalGenerators.own(int(str(settings.get("seed", Config.seed))))
    callbacks = [*find_callbacks(copy.deepcopy(job.callbacks)), Reporter()]
    with find_trainer_class(job.algo)(preset=job.preset, trust=job.trust, **settings) as trainer:  # type: ignore[arg-type]
        value = trainer.train(callbacks=callbacks).latest(trainer.config.best_metric)
    if value is None:
        raise UsageError(f"It never logged {trainer.config.best_metric}.")
    return value


def main(arguments: list[str]) -> None:
    connection, lifeline = map(int, arguments)
    die_with_trainer(lifeline)
    channel = Channel(Connection(connection))
    find_trainer_class("ppo")  # which imports TensorFlow and nearly all of tfrl
    gc.freeze()
    process = psutil.Process()
    first_size = None
    try:
        sys.path[:] = pickle.loads(channel.receive())
        job: Job = pickle.loads(channel.receive())
        register_ids(job.registered_ids)
        while True:
            own_settings = pickle.loads(channel.receive())
            value = None
            error = ""
            try:
                value = run_trial(job, own_settings, channel)
            except (UsageError, EnvError, NumericalError) as failure:
                error = str(failure)
            except Exception:
                error = traceback.format_exc().rstrip()
            gc.collect()
            size = process.memory_info().rss
            first_size = first_size or size
            channel.send(pickle.dumps(Ending(value, error, is_worn=size - first_size > MAX_GROWTH_BYTES)))
    except (EOFError, ConnectionError):  # the study has closed the connection
        pass
