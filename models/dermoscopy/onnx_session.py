"""The onnxruntime session that every photograph model runs in."""

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from models.errors import InvalidBundleError


def open_session(weights: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Load ONNX `weights` for the CPU. Raises InvalidBundleError if onnxruntime rejects them."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # it allocates another block for each image size
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
    except (
        runtime_errors.Fail,
        runtime_errors.InvalidArgument,
        runtime_errors.InvalidGraph,
        runtime_errors.InvalidProtobuf,
    ) as error:
        raise InvalidBundleError(
            "the bundle's weights are not a network that onnxruntime runs"
        ) from error
