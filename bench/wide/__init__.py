"""Times each interface and feature beside the bare cost of the same work."""
