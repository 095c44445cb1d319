"""Frames to encoded buffers and back, in memory and without a dataset."""
