"""Stepping environments in other processes, which share memory with the trainer's and import no TensorFlow."""
