"""Datasets, samples and clips: reading and writing."""
