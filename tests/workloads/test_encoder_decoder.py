import numpy as np
import torch.nn.functional as F

import customops as co
from customops.ops import nn
from tests.ops.nn.against_torch import close, first_order


def autoencoder(conv, conv_transpose, relu):
    def run(x, *kernels):
        for w in kernels[:4]:
            x = relu(conv(x, w))
        for w in kernels[4:]:
            x = conv_transpose(x, w)
        return x

    return run


OURS = autoencoder(nn.conv, nn.conv_transpose, nn.relu)


def random_kernels(rng):
    return [rng.normal(0, 0.1, (2 * c, c, 5, 5)) for c in (3, 6, 12, 24, 24, 12, 6, 3)]


def test_value_and_gradients_match_torch(rng):
    theirs = autoencoder(F.conv2d, F.conv_transpose2d, F.relu)
    first_order(OURS, theirs, rng.normal(size=(2, 3, 20, 22)), *random_kernels(rng))


def test_the_output_has_the_inputs_shape_at_any_size(rng):
    kernels = random_kernels(rng)
    graph = co.trace(lambda x: OURS(x, *kernels), co.Spec(("n", 3, "h", "w")))
    assert graph.outputs[0].shape == ("n", 3, "h", "w")
    x = np.ones((1, 3, 17, 19))
    close(graph(x), OURS(x, *kernels))
