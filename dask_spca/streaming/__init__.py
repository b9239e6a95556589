"""The `Covariance` value, its store and its bookmarks."""
