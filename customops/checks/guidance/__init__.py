"""Inputs that an op singles out itself, found by reading its code and watching it run."""
