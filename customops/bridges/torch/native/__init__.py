"""Ops as PyTorch operations: a hook is traced to a graph of ops that have a lowering."""
