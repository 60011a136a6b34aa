"""Ops that hold graphs: calls, conditionals and loops."""
