"""Work out how a model's training images were prepared, from its file and from data."""
