"""What oodgate asks of the operating system: cores, threads, signals and safe writes."""
