"""A worker process. Its arguments are the descriptors of its connection, its lifeline and the shared memory."""

import fcntl
import itertools
import os
import pickle
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tfrl.common.errors import UsageError
from tfrl.common.streams import GlobalGenerators, Stream, derived_seed
from tfrl.envs.grouping import group_of
from tfrl.envs.local import LocalGroup
from tfrl.envs.workers import messages
from tfrl.envs.workers.messages import Channel, Failure, Reply, Setup
from tfrl.envs.workers.shared import TURN_BEGAN, TURN_ENV, SharedArrays, SharedView
from tfrl.envs.workers.shipping import unpack

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def die_with_trainer(lifeline: int) -> None:
    """Have the kernel kill this process group when the trainer's end of a pipe closes, however it has ended.

    A thread could not do this while an environment hangs in native code.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def leave_stopping_to_trainer() -> None:
    """A scheduler signals every process of a job, and the trainer needs its workers to finish its iteration."""

    def restore_defaults() -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=restore_defaults)  # a simulator that an environment forks must still end


def make_group(setup: Setup, view: SharedView) -> LocalGroup:
    turn = view.turn

    def note_turn(env: int) -> None:
        turn[TURN_ENV] = env
        turn[TURN_BEGAN] = time.monotonic()  # type: ignore[call-overload]

    sys.path[:] = setup.path
    GlobalGenerators.seed(setup.seed)
    recipe, task = unpack(setup.package)
    envs = []
    for env, index in enumerate(setup.options.indices):
        note_turn(env)
        envs.append(recipe.make(index))
    group = group_of(envs, task, setup.options, view.observations)
    assert isinstance(group, LocalGroup)
    group.on_turn = note_turn
    return group


def serve(channel: Channel, group: LocalGroup, view: SharedView, spins: bool) -> None:
    """Answer messages until the trainer closes the connection."""
    actions = view.actions
    shared_rewards = view.rewards

    def answer(message: bytes) -> bytes:
        if message not in (messages.STEP, messages.STEP_AND_PAUSE_AT_END):
            method, arguments = pickle.loads(message)
            seed_global_generators(method, arguments)
            return cloudpickle.dumps(Reply(getattr(group, method)(*arguments), group.active))
        shared_rewards[:], events, infos = group.step(actions, message == messages.STEP_AND_PAUSE_AT_END)
        if events is None and not infos and group.active is None:
            return messages.NOTHING_ELSE
        return pickle.dumps(Reply((events, infos), group.active))

    while True:
        if spins:
            channel.spin()
        message = channel.receive()
        try:
            reply = answer(message)
        except Exception as error:
            reply = pickle.dumps(describe(error))
        channel.send(reply)


def seed_global_generators(method: str, arguments: tuple[Any, ...]) -> None:
    """Seeded episodes seed `np.random` and `random` too, so that an evaluation repeats and a resume does not."""
    seeds = []
    if method == "begin":
        seeds = list(arguments[0].values())
    elif method == "play":
        seeds = [game.seed for game in itertools.chain(*arguments[0])]
    if seeds:
        GlobalGenerators.seed(derived_seed(seeds[0], Stream.GLOBAL))


def describe(error: Exception) -> Failure:
    """The traceback begins where tfrl called the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals["__name__"].startswith("tfrl.envs"):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return Failure(text, str(error) if isinstance(error, UsageError) else None)


def main(arguments: list[str]) -> None:
    connection_descriptor, lifeline, memory_descriptor = map(int, arguments)
    die_with_trainer(lifeline)
    leave_stopping_to_trainer()
    channel = Channel(Connection(connection_descriptor))
    group = None
    try:
        setup = pickle.loads(channel.receive())
        view = SharedArrays(setup.layout, os.fdopen(memory_descriptor, "r+b")).view(setup.rows, setup.number)
        try:
            group = make_group(setup, view)
        except Exception as error:
            return channel.send(pickle.dumps(describe(error)))
        channel.send(pickle.dumps(Reply(None, group.active)))
        serve(channel, group, view, setup.spins)
    except (EOFError, ConnectionError):  # the trainer has closed the connection
        if group is not None:
            group.close()
