"""Solvers that are differentiated at their solution, and never through their iterations."""

from .roots import fixed_point, linear_solve, root

__all__ = ["fixed_point", "linear_solve", "root"]
