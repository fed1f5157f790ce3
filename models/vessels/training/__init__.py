"""Networks, the training loop and ONNX export. Inference does not import this package."""
