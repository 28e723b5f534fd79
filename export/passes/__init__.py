"""Graph rewrites, one a file. None imports torch."""
