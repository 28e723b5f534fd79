"""What the commands share, and the scoring command's output."""
