"""Get a plain ONNX graph from whatever the user has. Only the PyTorch sources import torch."""
