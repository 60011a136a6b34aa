"""Ops by name: the registry, stored ops, and what each back end has for them."""
