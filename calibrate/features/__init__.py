"""Run the user's images, and altered copies of them, through the network."""
