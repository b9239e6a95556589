"""Runs a planned pass on threads or on a cluster, with checkpoints."""
