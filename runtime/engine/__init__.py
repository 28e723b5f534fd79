"""Open a network on a device, and run it."""
