"""Functions of each entry: arithmetic, comparisons and the elementary functions."""
