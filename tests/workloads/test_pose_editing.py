import numpy as np
import pytest
import torch
import torch.nn.functional as F

import customops as co
from examples import pose_editing
from tests.ops.nn.against_torch import close


@pytest.mark.parametrize("radius", [1, 3])
def test_a_loaded_network_gets_names_a_third_output_and_another_size(rng, tmp_path, radius):
    original = pose_editing.pose_network(rng)
    co.save(original, tmp_path / "pose.cops")
    edited = pose_editing.with_pooled_heatmaps(co.load(tmp_path / "pose.cops"), radius)
    resized = edited.reshape({"image": (1, 3, 42, 71)})
    assert [(y.name, y.shape) for y in resized.outputs] == [
        ("heatmaps", (1, 19, 11, 18)),
        ("fields", (1, 38, 11, 18)),
        ("pooled_heatmaps", (1, 19, 11, 18)),
    ]
    assert edited.outputs[0].shape == (1, 19, 16, 16)

    image = rng.random((1, 3, 42, 71), np.float32)
    constants = [node.data for node in original.nodes if node.op_name == "constant"]
    kernels = {len(w): torch.tensor(w) for w in constants}
    features = F.conv2d(torch.tensor(image), kernels[16], stride=2, padding=1).relu()
    features = F.max_pool2d(features, 2, ceil_mode=True)
    heatmaps, fields = (F.conv2d(features, kernels[channels]) for channels in (19, 38))
    expected = heatmaps, fields, F.max_pool2d(heatmaps, 2 * radius + 1, 1, radius)
    for actual, wanted in zip(resized.compile()(image), expected, strict=True):
        close(actual, wanted, 1e-5)
