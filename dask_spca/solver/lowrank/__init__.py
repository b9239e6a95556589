"""Solving on a low-rank model of a covariance that is too large to hold."""
