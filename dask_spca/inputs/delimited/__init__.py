"""CSV and TSV: `layout` reads a file's first lines, and `parsing` turns the rest into numbers."""
