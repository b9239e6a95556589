"""Chooses a route, blocks and tasks that fit the machine, from metadata alone."""
