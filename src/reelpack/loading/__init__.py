"""Sampling clips and batching them."""
