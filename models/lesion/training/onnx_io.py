"""From torch to quantised ONNX and back. The ONNX file is a bundle's only copy of the weights."""

import copy
import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from models.errors import InvalidBundleError
from models.lesion.inference import INPUT_NAME, INPUT_SIZE_PX
from models.lesion.training.network import LesionNetwork

_MAX_QUANTISED_WEIGHT = 63
"""7 bits: with 8, the integer product saturates on x86 processors that lack VNNI."""


class _QuantisedLinear(nn.Module):
    """Exports a linear layer with integer weights and one scale for each output channel."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().T
        self.weight_scale = nn.Buffer(weight.abs().amax(0).clamp(min=1e-12) / _MAX_QUANTISED_WEIGHT)
        self.weight = nn.Buffer((weight / self.weight_scale).round().to(torch.int8).contiguous())
        self.bias = linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.onnx.ops.symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            (tokens, self.weight, self.weight_scale, None, self.bias),
            dtype=tokens.dtype,
            shape=(*tokens.shape[:-1], len(self.bias)),
            version=1,
        )


def export_onnx(network: LesionNetwork) -> bytes:
    """Serialise a network on the CPU for one image at a time, with its linear layers quantised."""
    quantised = copy.deepcopy(network).eval()
    for name, module in network.named_modules():
        if isinstance(module, nn.Linear):
            quantised.set_submodule(name, _QuantisedLinear(module).eval())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            quantised,
            (torch.zeros(1, 3, INPUT_SIZE_PX, INPUT_SIZE_PX),),
            input_names=[INPUT_NAME],
            optimize=False,  # would fold the batch norms away, which fine-tuning needs
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.value_info):
        del part.metadata_props[:]  # stack traces, with the paths of the training machine
    weights: bytes = model.SerializeToString()
    return weights


def load_onnx(network: LesionNetwork, weights: bytes) -> None:
    """Dequantise `weights` into `network`. Raises InvalidBundleError if they do not match."""
    stored = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load_model_from_string(weights).graph.initializer
    }
    for name, tensor in network.state_dict().items():
        if not tensor.is_floating_point():
            continue
        value = stored.get(name)
        if value is not None and value.dtype == torch.int8:
            value = (value * stored[f"{name}_scale"]).T
        if value is None or value.shape != tensor.shape:
            raise InvalidBundleError(
                f"the bundle's network cannot be fine-tuned: it has no tensor {name} "
                f"of shape {tuple(tensor.shape)}"
            )
        tensor.copy_(value)
