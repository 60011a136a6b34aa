"""MiniLM, loaded from ONNX. huggingface_hub downloads the model."""

import os
import resource
import sys

import numpy as np

import customops as co

from .harness import Measurement, benchmark, race


def _minilm() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def _against_runtime(backend: str) -> Measurement:
    import onnxruntime

    path = _minilm()
    ids = np.random.default_rng(0).integers(1000, 30000, (8, 128))
    batch = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    run, session = co.from_onnx(path).compile(backend), onnxruntime.InferenceSession(path)
    np.testing.assert_allclose(run(**batch), session.run(None, batch)[0], atol=1e-4)
    return race(lambda: run(**batch), {"ONNX Runtime": lambda: session.run(None, batch)})


@benchmark("MiniLM, batch 8, length 128, compiled for JAX", must=2.0, goal=1.0)
def minilm_on_jax() -> Measurement:
    return _against_runtime("jax")


@benchmark("MiniLM, batch 8, length 128, compiled for NumPy")
def minilm_on_numpy() -> Measurement:
    return _against_runtime("numpy")


@benchmark("MiniLM, peak memory of loading", must=3.0)
def loading_memory() -> Measurement:
    """By the process's peak size, since tracemalloc cannot see the parser's own memory."""
    path = _minilm()
    load = co.from_onnx
    before = _peak_size()
    load(path)
    return Measurement(_peak_size() - before, os.path.getsize(path), "the file's size", "B")


def _peak_size() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
