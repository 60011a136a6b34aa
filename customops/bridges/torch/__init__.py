"""Ops and graphs inside PyTorch. Each module here imports it, so none is loaded before use."""
