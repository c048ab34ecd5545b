"""What every update is made of: compilation, gradient steps and metrics."""
