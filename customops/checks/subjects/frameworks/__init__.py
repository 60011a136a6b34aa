"""Functions of PyTorch tensors or JAX arrays as subjects. Each framework loads on first use."""
