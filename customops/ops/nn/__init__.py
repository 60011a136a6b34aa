"""Network layers: channels first, any number of spatial axes, PyTorch's conventions."""

from .activations import log_softmax, relu, softmax
from .average_pooling import avg_pool
from .convolution import conv, conv_transpose
from .lookup import embedding
from .losses import cross_entropy
from .max_pooling import max_pool
from .normalization import batch_norm, layer_norm
from .weight_files import read_weights

__all__ = [
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "embedding",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "read_weights",
    "relu",
    "softmax",
]
