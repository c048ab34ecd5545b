"""What every update is made of: compiling, gradient steps and optimizers."""
