"""Running a graph, on arrays or on Tensors."""
