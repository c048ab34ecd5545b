"""A run: the training loop, interrupts, the run folder, checkpoints and exports."""
