"""The example networks in PyTorch, for the tests and the benchmarks to compare with."""

import torch
import torch.nn.functional as F


def tensors(arrays):
    return {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}


def lenet_logits(weights, x):
    for i in (1, 2):
        x = F.conv2d(x, weights[f"kernel{i}"], weights[f"bias{i}"].flatten())
        x = F.max_pool2d(x, 2, ceil_mode=True)
    x = F.relu(F.linear(x.flatten(1), weights["matrix3"], weights["bias3"][0]))
    return F.linear(x, weights["matrix4"], weights["bias4"][0])


def tiled_embedding_loss(params, context, queries, targets):
    features = F.relu(F.conv2d(context, params["encode"], params["encode_bias"], padding=2))
    tiled = F.avg_pool2d(features, 2).sum(0).tile(len(queries), 1, 2, 2)
    hidden = F.conv2d(torch.cat([queries, tiled], 1), params["compare"], params["compare_bias"])
    predicted = F.avg_pool2d(F.relu(hidden), 2).flatten(1) @ params["dense"] + params["dense_bias"]
    return (predicted - targets).square().sum()
