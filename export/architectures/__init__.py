"""Turn a state dict into the module that it came from."""
