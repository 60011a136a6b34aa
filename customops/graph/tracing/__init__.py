"""Symbolic Tensors, whose calls add nodes."""
