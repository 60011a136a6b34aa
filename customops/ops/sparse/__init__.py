"""Ops on the stored values of a sparse matrix. `customops.scipy.sparse` is their interface."""
