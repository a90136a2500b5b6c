"""Reports: measurements as data, and pictures of results."""
