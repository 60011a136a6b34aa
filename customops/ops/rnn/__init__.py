"""Fused LSTM and GRU that read a flat parameter vector in another framework's layout."""

from .conversion import convert, pack, param_count, split_layers, unpack
from .recurrent import gru, lstm

__all__ = ["convert", "gru", "lstm", "pack", "param_count", "split_layers", "unpack"]
