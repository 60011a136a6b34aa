"""Reductions and running reductions along axes, and the statistics made of them."""
