"""Experience as data: batches, minibatches, the replay and hindsight."""
