"""Environments: their spaces, making them, and stepping them in batches."""
