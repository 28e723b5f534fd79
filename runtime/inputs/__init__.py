"""From DATA, files and arrays to the inputs that a network takes, with their labels."""
