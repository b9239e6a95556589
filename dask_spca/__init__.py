"""Sparse PCA for data larger than memory."""
