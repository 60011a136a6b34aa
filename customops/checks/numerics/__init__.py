"""Finite differences, and how far they can be trusted."""
