"""Read and write the three files, in every released format version."""
