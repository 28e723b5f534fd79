"""Users still hold TorchScript files, which torch now makes only through private functions."""

from torch.jit import _serialization as serialization
from torch.jit._script import script
from torch.jit._trace import trace

__all__ = ["script", "serialization", "trace"]
