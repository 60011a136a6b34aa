"""Tensors, the traces that they belong to, and how NumPy calls on them reach ops."""
