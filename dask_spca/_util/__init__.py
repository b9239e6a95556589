"""Plumbing that knows nothing of PCA."""
