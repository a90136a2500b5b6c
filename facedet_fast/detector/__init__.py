"""The face detector: image input, networks, weights and `Detector`."""
