"""The properties that only PyTorch and JAX functions are checked for."""
