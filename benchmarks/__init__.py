"""Measurements of speed, learning, memory and faults. Each module is a command."""
