"""Networks and derivatives in float64 NumPy, which share no code with tfrl."""

import numpy as np


def split(weights, shapes):
    sizes = [int(np.prod(shape)) for shape in shapes]
    return [piece.reshape(shape) for piece, shape in zip(np.split(weights, np.cumsum(sizes)[:-1]), shapes, strict=True)]


def mlp(weights, inputs, outputs, hidden=4):
    """One tanh layer and a linear one. Any weights after theirs are ignored."""
    shapes = [(inputs.shape[-1], hidden), (hidden,), (hidden, outputs), (outputs,)]
    first, first_bias, last, last_bias = split(weights[: sum(map(np.prod, shapes))], shapes)
    return np.tanh(inputs @ first + first_bias) @ last + last_bias


def derivative(function, point, step=1e-6):
    """Central differences, with the weights along the last axis."""
    return np.stack([(function(point + d) - function(point - d)) / (2 * step) for d in np.eye(len(point)) * step], -1)


def gaussian_log_prob(actions, mean, log_std):
    return (-0.5 * ((actions - mean) / np.exp(log_std)) ** 2 - log_std - 0.5 * np.log(2 * np.pi)).sum(-1)


def advantages(batch, values, next_values, gamma, gae_lambda):
    result = np.zeros(values.shape)
    for row in range(len(values)):
        later = 0.0
        for time in reversed(range(values.shape[1])):
            future = 0.0 if batch.terminated[row, time] else next_values[row, time]
            later *= not (batch.terminated[row, time] or batch.truncated[row, time])
            later = batch.rewards[row, time] + gamma * future - values[row, time] + gamma * gae_lambda * later
            result[row, time] = later
    return result


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def project(atoms, probabilities, support):
    """Each atom's probability goes to the points of `support` that are within one step of it."""
    distances = np.abs(atoms.clip(support[0], support[-1])[..., None] - support) / (support[1] - support[0])
    return (probabilities[..., None] * (1 - distances).clip(0)).sum(-2)


def quantile_loss(quantiles, atoms):
    """For each row, the mean over all pairs of a quantile and an equally likely atom."""
    errors = atoms[:, :, None] - quantiles[:, None, :]
    huber = np.where(np.abs(errors) <= 1, errors**2 / 2, np.abs(errors) - 0.5)
    levels = (2 * np.arange(quantiles.shape[1]) + 1) / (2 * quantiles.shape[1])
    return (np.abs(levels - (errors < 0)) * huber).mean((1, 2))


def squashed_gaussian(outputs, noise):
    """The action and its log-probability, for one action value."""
    mean, log_std = np.split(outputs, 2, -1)
    unsquashed = mean + np.exp(log_std) * noise
    return np.tanh(unsquashed), gaussian_log_prob(unsquashed, mean, log_std) + 2 * np.log(np.cosh(unsquashed[:, 0]))
