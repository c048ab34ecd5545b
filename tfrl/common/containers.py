"""Looking through nested containers."""

import functools
from collections.abc import Iterator

import tensorflow as tf


def walk(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Everything within nested dicts, lists, tuples and `tf.Module`s, with a path such as `critics/0`."""
    if isinstance(value, tf.Module):
        value = {name: inner for name, inner in vars(value).items() if name not in _module_bookkeeping()}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield path, value
        return
    for key, inner in value.items():
        yield from walk(inner, f"{path}/{key}" if path else str(key))


@functools.cache
def _module_bookkeeping() -> set[str]:
    """The attributes that every `tf.Module` keeps for itself."""
    module = tf.Module()
    module.example = []
    return vars(module).keys() - {"example"}
