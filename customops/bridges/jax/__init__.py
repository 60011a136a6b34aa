"""Ops and graphs inside JAX. Each module here imports JAX, so none is loaded until it is used."""
