"""Edit a loaded pose network: name its outputs, add a third, and change the input's size."""

import tempfile
from pathlib import Path

import numpy as np

import customops as co
from customops.ops import nn

JOINTS = 19


def pose_network(rng):
    """Stands for someone else's model: a fixed input size and two unnamed outputs."""
    shapes = [(16, 3, 3, 3), (2 * JOINTS, 16, 1, 1), (JOINTS, 16, 1, 1)]
    trunk, *heads = (rng.normal(0, 0.2, shape).astype("float32") for shape in shapes)
    image = co.parameter((1, 3, 64, 64), "float32", name="image")
    features = nn.max_pool(nn.relu(nn.conv(image, trunk, stride=2, padding=1)), 2, ceil_mode=True)
    return co.Graph([nn.conv(features, head) for head in heads], [image], name="pose")


def with_pooled_heatmaps(graph, radius):
    """A peak of a heatmap is where it equals the maximum of its neighbourhood."""
    heatmaps, fields = sorted(graph.outputs, key=lambda output: output.shape[1])
    if fields.shape[1] != 2 * heatmaps.shape[1]:
        raise ValueError(f"{fields.shape} should have twice the channels of {heatmaps.shape}")
    pooled = nn.max_pool(heatmaps, 2 * radius + 1, stride=1, padding=radius)
    outputs = {"heatmaps": heatmaps, "fields": fields, "pooled_heatmaps": pooled}
    return co.Graph([co.named(y, name) for name, y in outputs.items()], graph.inputs, name="pose")


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pose.cops")
        co.save(pose_network(rng), path)
        graph = co.load(path)

    edited = with_pooled_heatmaps(graph, radius=2).reshape({"image": (1, 3, 90, 120)})
    for output in edited.outputs:
        print(f"{output.name:16} {output.shape}")
    heatmaps, fields, pooled = edited.compile()(rng.random((1, 3, 90, 120), np.float32))
    print(f"{np.count_nonzero(heatmaps == pooled)} peaks")
    assert heatmaps.shape == pooled.shape == (1, JOINTS, 23, 30)
    assert fields.shape == (1, 2 * JOINTS, 23, 30)
    assert np.array_equal(pooled[0, :, 5, 5], heatmaps[0, :, 3:8, 3:8].max(axis=(1, 2)))


if __name__ == "__main__":
    main()
