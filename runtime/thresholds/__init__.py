"""From scores to p-values, and a new threshold from a site's frames."""
