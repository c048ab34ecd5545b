"""Exporting a policy as a SavedModel or a LiteRT model."""
