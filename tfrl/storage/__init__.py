"""The run folder, checkpoints and exports."""
