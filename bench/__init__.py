"""Measures Tactus beside its peers and the bare baselines. See README.md in this folder."""
