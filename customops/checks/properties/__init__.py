"""The checks: one property that a subject must have to a module."""
