"""Conversion between torch and ONNX. The ONNX file is a bundle's only copy of the weights."""

import logging
import warnings

import numpy as np
import onnx
import torch
from torch import nn

from models.dermoscopy.image_ops import Floats
from models.dermoscopy.onnx_session import open_session
from models.errors import DermnodeError, InvalidBundleError
from models.vessels.segmenter import INPUT_NAME, STRIDE_PX

_TOLERANCE = 1e-3
"""The maximum absolute difference between the probabilities of torch and onnxruntime."""


def export_onnx(network: nn.Module, sample: Floats) -> bytes:
    """Export for any image size, and verify on `sample`, of shape (channels, rows, columns)."""
    dynamic = torch.export.Dim.DYNAMIC
    trace_input = torch.zeros(1, len(sample), 3 * STRIDE_PX, 5 * STRIDE_PX)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network.eval(),
            (trace_input,),
            input_names=[INPUT_NAME],
            dynamic_shapes=({2: dynamic, 3: dynamic},),
            optimize=False,  # would fold the batch norms away, which fine-tuning needs
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # stack traces, with the paths of the training machine
    weights: bytes = model.SerializeToString()
    batch = np.ascontiguousarray(sample[None])
    with torch.no_grad():
        expected = network(torch.from_numpy(batch))
    outputs = open_session(weights, threads=1).run(None, {INPUT_NAME: batch})
    error = max(
        float((torch.from_numpy(actual).sigmoid() - logits.sigmoid()).abs().max())
        for actual, logits in zip(outputs, expected, strict=True)
    )
    if not error <= _TOLERANCE:
        raise DermnodeError(f"the exported network differs from torch's by {error:.2g}")
    return weights


def load_onnx(network: nn.Module, weights: bytes, allow_missing: bool = False) -> None:
    """Copy `weights` into `network`. Raises InvalidBundleError if a tensor is missing or misshapen.

    With `allow_missing`, tensors that `weights` lacks keep their values.
    """
    stored = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load_model_from_string(weights).graph.initializer
    }
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point() and (name in stored or not allow_missing):
            if name not in stored or stored[name].shape != tensor.shape:
                raise InvalidBundleError(
                    f"the bundle's network cannot be fine-tuned: it lacks {name}"
                )
            tensor.copy_(stored[name])
