"""The same op in JAX, PyTorch and ONNX."""
