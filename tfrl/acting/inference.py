"""The policy and the critic as functions of named inputs: what `predict` calls, and what an export holds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfrl.acting.agent import Agent
from tfrl.acting.predictor import Predictor
from tfrl.common.errors import UsageError, suggestion
from tfrl.common.types import Arrays, NamedArrays, Nested, NoiseSource, Tensors
from tfrl.envs.task import Task


class Signature(NamedTuple):
    """A named function that an export holds beside the policy. Return some from `Trainer.signatures`.

    def value(inputs):
        return {"value": self.critic(agent.observation_in(inputs))}

    return {"value": tfrl.Signature(value, agent.input_specs(), models=[self.critic])}
    """

    #: From inputs to outputs. Each has a batch axis.
    function: Callable[[Tensors], Tensors]
    #: The inputs, usually from `agent.input_specs()`.
    specs: dict[str, tf.TensorSpec]
    #: The models whose weights the function reads. The export checks them for NaN, and names them for serving.
    models: Sequence[keras.Layer]
    #: If false, it is only for `Trainer.call_signature`.
    is_exported: bool = True


class Inference:
    """Runs the policy's signatures, and the `other_signatures`, on the live weights."""

    def __init__(self, agent: Agent, other_signatures: Mapping[str, Signature], task: Task) -> None:
        self.agent = agent
        self._predictor = Predictor(task, agent.input_format, agent.head.noise_size)
        self._reader = self._predictor.reader
        specs = agent.input_specs(with_critic_keys=False)
        self._signatures = {"serving_default": Signature(self._act_deterministically, specs, agent.networks)}
        if agent.head.policy_noise_size:
            self._signatures["sample"] = Signature(self._act_by_sampling, specs, agent.networks)
        if agent.head.has_distribution:
            self._signatures["distribution"] = Signature(self._describe_distribution, specs, agent.networks)
        for name, signature in other_signatures.items():
            if name in ("serving_default", "sample", "act"):
                raise UsageError(f"The signature {name!r} is tfrl's own. Give yours another name.")
            if not isinstance(signature.models, Sequence):
                raise UsageError(f"The models of the signature {name!r} must be a list.")
        self._signatures |= other_signatures
        noise_spec = tf.TensorSpec([None, agent.head.noise_size])
        self._signatures["act"] = Signature(self._act, specs | {"noise": noise_spec}, agent.networks, is_exported=False)
        self._traced: dict[str, tf.types.experimental.ConcreteFunction] = {}

    @property
    def exported_signatures(self) -> dict[str, Signature]:
        return {name: signature for name, signature in self._signatures.items() if signature.is_exported}

    def run(self, name: str, inputs: NamedArrays) -> NamedArrays:
        """Run a signature on arrays that fit it. `act` is the policy with its noise as an input."""
        outputs = self.trace(name)(*(tf.constant(inputs[key]) for key in self._signatures[name].specs))
        return {key: value.numpy() for key, value in outputs.items()}

    def trace(self, name: str) -> tf.types.experimental.ConcreteFunction:
        """A signature as a function of its inputs in order."""
        if name not in self._traced:
            function, specs, *_ = self._signatures[name]
            positional = tf.function(lambda *arrays: function(dict(zip(specs, arrays, strict=True))), autograph=False)
            traced = positional.get_concrete_function(*specs.values())
            if not isinstance(traced.structured_outputs, dict):
                raise UsageError(f"The function of the signature {name!r} must return a dict of tensors.")
            self._traced[name] = traced
        return self._traced[name]

    def call(
        self,
        name: str,
        observation: Nested,
        state: npt.ArrayLike | None,
        action: Nested,
        mask: Nested,
        previous: Mapping[str, Nested],
    ) -> NamedArrays:
        """Run a signature on what a user passed. The outputs have a batch axis if the inputs had one."""
        if name not in self._signatures:
            raise UsageError(f"There is no signature {name!r}.{suggestion(name, self.exported_signatures)}")
        specs = self._signatures[name].specs
        inputs = self._reader.read(observation, state, previous, specs)
        if self.agent.actions.parts[0].name in specs:
            inputs.arrays.update(self._reader.read_action(action, inputs.batch_shape))
        if "action_mask" in specs:
            inputs.arrays.update(self._reader.read_mask(mask, inputs))
        outputs = self.run(name, inputs.arrays)
        return outputs if inputs.batch_shape else {key: array[0] for key, array in outputs.items()}

    def predict(
        self,
        observation: Nested,
        state: npt.ArrayLike | None,
        mask: Nested,
        previous: Mapping[str, Nested],
        noise_source: NoiseSource | None,
    ) -> tuple[Nested, np.ndarray | None]:
        """The action in the environment's own types, and the next state."""
        return self._predictor.predict(self._act_on_arrays, observation, state, mask, previous, noise_source)

    def _act_on_arrays(self, inputs: NamedArrays) -> tuple[Arrays, np.ndarray | None]:
        outputs = self.run("act", inputs)
        return [outputs[part.name] for part in self.agent.actions.parts], outputs.get("next_state")

    def _describe_distribution(self, inputs: Tensors) -> Tensors:
        agent = self.agent
        outputs, _ = agent.policy.step(agent.observation_in(inputs), agent.policy.own_state(inputs.get("state")))
        return agent.head.describe_distribution(outputs, inputs.get("action_mask"))

    def _act(self, inputs: Tensors) -> Tensors:
        decision = self.agent.act(inputs, inputs["noise"])
        outputs = {}
        for part, values in zip(self.agent.actions.parts, decision.env_actions, strict=True):
            outputs[part.name] = tf.cast(values, tf.float32 if part.env_dtype == np.float64 else part.env_dtype)
        if decision.next_state is not None:
            outputs["next_state"] = decision.next_state
        return outputs

    def _act_deterministically(self, inputs: Tensors) -> Tensors:
        return self._act(inputs | {"noise": tf.zeros([self._batch_size(inputs), self.agent.head.noise_size])})

    def _act_by_sampling(self, inputs: Tensors) -> Tensors:
        return self._act(inputs | {"noise": self.agent.head.draw_in_graph(self._batch_size(inputs))})

    def _batch_size(self, inputs: Tensors) -> tf.Tensor:
        return tf.shape(inputs[self.agent.policy.layout.parts[0].name])[0]
