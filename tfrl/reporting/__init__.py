"""Metrics, logs, progress, plots and video."""
