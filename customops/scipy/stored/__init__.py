"""The sparse matrix that stands in for SciPy's when its stored values are Tensors."""
