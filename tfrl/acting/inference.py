"""The policy and the critic as functions of named inputs: what `predict` calls and the export holds."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent, Tensors
from tfrl.acting.behaviours import NoiseSource
from tfrl.common.errors import UsageError
from tfrl.envs.masks import MaskReader
from tfrl.envs.spaces import Layout, Part, fits_float32
from tfrl.envs.trials import TRIAL_KEYS, is_trial_space

Arrays = dict[str, np.ndarray]


class Signature(NamedTuple):
    function: Callable[[Tensors], Tensors]
    specs: dict[str, tf.TensorSpec]


class Inference:
    """Checks and batches what users pass, and runs the signatures on the live weights."""

    def __init__(self, agent: Agent, critic_signatures: dict[str, Signature], one_of: bool) -> None:
        self.agent, self._one_of = agent, one_of
        head, specs = agent.head, agent.specs()

        def rows(inputs: Tensors) -> tf.Tensor:
            return tf.shape(inputs[agent.observations.parts[0].name])[0]

        self.signatures = {
            "serving_default": Signature(lambda x: self._act(x, tf.zeros([rows(x), head.noise_size])), specs)
        }
        if head.randomness:
            self.signatures["sample"] = Signature(lambda x: self._act(x, head.draw_in_graph(rows(x))), specs)
        self.signatures |= critic_signatures
        noise = tf.TensorSpec([None, head.noise_size])
        self._with_noise = Signature(lambda x: self._act(x, x["noise"]), specs | {"noise": noise})
        self._traced: dict[str, Any] = {}

    def run(self, name: str, inputs: Arrays) -> Arrays:
        """Run a signature. The name `act` takes its noise as an input."""
        function, specs = self._with_noise if name == "act" else self.signatures[name]
        if name not in self._traced:
            flat = tf.function(lambda *arrays: function(dict(zip(specs, arrays, strict=True))), autograph=False)
            self._traced[name] = flat.get_concrete_function(*specs.values())
        outputs = self._traced[name](*(tf.constant(inputs[key]) for key in specs))
        return {key: value.numpy() for key, value in outputs.items()}

    def predict(
        self, observation: Any, state: Any, noise: NoiseSource | None, mask: Any, previous: dict[str, Any]
    ) -> tuple[Any, Any]:
        agent = self.agent
        inputs, batch = self.read(observation, state, previous)
        rows = batch[0] if batch else 1
        if agent.masked != (mask is not None):
            raise UsageError(
                "This policy was trained with action_masks, so pass action_mask." if agent.masked
                else "action_mask would be ignored: this policy was trained without action_masks."
            )  # fmt: skip
        if agent.masked:
            reader = MaskReader(agent.actions)
            inputs["action_mask"] = reader.checked(reader.flat(mask, batch)).reshape(rows, -1)
        if noise is None:
            inputs["noise"] = np.zeros((rows, agent.head.noise_size), np.float32)
        else:
            inputs["noise"] = noise([inputs[part.name] for part in agent.observations.parts])
        outputs = self.run("act", inputs)
        parts = [outputs[part.name].astype(part.space.dtype) for part in agent.actions.parts]
        state = outputs.get("next_state")
        if batch and not self._one_of:
            return agent.actions.join(parts), state
        actions = [self._one_action(parts, row) for row in range(rows)]
        return (actions, state) if batch else (actions[0], None if state is None else state[0])

    def read(self, observation: Any, state: Any, previous: dict[str, Any]) -> tuple[Arrays, tuple[int, ...]]:
        """Named inputs with a batch axis, and that axis as it was given: `(n,)` or `()`."""
        layout = self.agent.observations
        given = {key: value for key, value in previous.items() if value is not None}
        trial = is_trial_space(layout.space)
        if unknown := given.keys() - (TRIAL_KEYS[1:] if trial else ()):
            raise UsageError(
                f"This policy takes no {', '.join(sorted(unknown))}. Only one trained on trials has previous_* inputs."
            )
        if trial and not (isinstance(observation, dict) and observation.keys() == set(TRIAL_KEYS)):
            if len(given) < 3 and state is not None and np.any(state):
                raise UsageError(
                    "Within a trial, pass previous_action, previous_reward and previous_done with the state."
                )
            if self._one_of and "previous_action" in given:
                given["previous_action"] = self._as_tuple(given["previous_action"])
            observation = {"observation": observation} | given
        present = [part for part in layout.parts if not trial or part.path[0] in observation]
        inputs, batch = read_parts(present, observation, self.agent.policy.preprocessor.float64_parts)
        rows = batch[0] if batch else 1
        inputs = {
            part.name: np.asarray(inputs.get(part.name, np.zeros((rows, *part.shape))), dtype)
            for part, dtype in zip(layout.parts, self.agent.input_dtypes, strict=False)
        }

        size = self.agent.state_size
        if state is not None and not size:
            raise UsageError("This policy has no memory, so its state must be None.")
        inputs["state"] = np.zeros((rows, size), np.float32) if state is None else np.atleast_2d(np.float32(state))
        if not np.isfinite(inputs["state"]).all():
            raise UsageError("The state holds NaN or infinity.")
        if inputs["state"].shape != (rows, size):
            raise UsageError(
                f"The state has shape {np.shape(state)}, and this policy needs {(*batch, size)}. "
                "Pass the state that predict returned, or None at the start."
            )
        return inputs, batch

    def read_action(self, action: Any, batch: tuple[int, ...]) -> Arrays:
        inputs, its_batch = read_parts(self.agent.actions.parts, self._as_tuple(action) if self._one_of else action)
        if its_batch != batch:
            raise UsageError(f"The observations have the batch shape {batch}, and the actions {its_batch}.")
        return {part.name: inputs[part.name].astype(part.dtype) for part in self.agent.actions.parts}

    def _act(self, inputs: Tensors, noise: tf.Tensor) -> Tensors:
        action, _, state = self.agent.act(inputs, noise)
        outputs = {
            part.name: tf.cast(values, tf.float32 if part.space.dtype == np.float64 else part.space.dtype)
            for part, values in zip(self.agent.actions.parts, action, strict=True)
        }
        return outputs if state is None else outputs | {"next_state": state}

    def _one_action(self, parts: list[np.ndarray], row: int) -> Any:
        layout = self.agent.actions
        action = layout.join(
            [a[row] if part.is_discrete else a[row, ...] for part, a in zip(layout.parts, parts, strict=True)]
        )
        return (action[0], action[1][action[0]]) if self._one_of else action

    def _as_tuple(self, action: Any) -> Any:
        """One `OneOf` action, or a list of them, with zeros for the options not chosen."""
        if isinstance(action, list):
            return [self._as_tuple(each) for each in action]
        options = self.agent.actions.space[1]  # type: ignore[index]
        return action[0], tuple(action[1] if i == action[0] else np.zeros(o.shape) for i, o in enumerate(options))


def read_parts(parts: list[Part], value: Any, need_float64: Container[str] = ()) -> tuple[Arrays, tuple[int, ...]]:
    """The float64 arrays of one nested value, a nested batch, or a list of nested values."""
    listed = bool(parts[0].path) and isinstance(value, list) and bool(value) and isinstance(value[0], dict | tuple)
    arrays, batches = {}, set()
    for part in parts:
        try:
            given = np.asarray([part.pick(each) for each in value] if listed else part.pick(value))
            array = given.astype(np.float64)
        except (KeyError, IndexError, TypeError, ValueError):
            raise UsageError(
                f"Found no array for {part.name}, which is in {part.space}. "
                "If this came from env.reset(), pass only the first of its two results."
            ) from None
        if given.dtype == np.float32 and part.name in need_float64:
            raise UsageError(f"{part.name} varies too little beside its mean for float32. Pass it as float64.")
        batch = array.shape[: max(array.ndim - len(part.shape), 0)]
        if len(batch) > 1 or array.shape != (*batch, *part.shape):
            raise UsageError(
                f"{part.name} has shape {array.shape}. It needs {part.shape}, or a batch axis before that."
            )
        if not part.is_float and not part.holds(array):
            raise UsageError(f"{part.name} has a value that is not a whole number within {part.space}.")
        if part.is_float and not fits_float32(array).all():
            raise UsageError(f"{part.name} holds NaN or infinity.")
        arrays[part.name] = array.reshape(-1, *part.shape)
        batches.add(batch)
    if len(batches) > 1:
        raise UsageError(f"The inputs have different batch sizes: {sorted(batches)}.")
    return arrays, batches.pop()


def action_specs(layout: Layout) -> dict[str, tf.TensorSpec]:
    return {part.name: tf.TensorSpec([None, *part.shape], part.dtype, part.name) for part in layout.parts}
