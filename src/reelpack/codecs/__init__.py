"""Pictures and arrays to bytes and back. Nothing here knows of datasets."""
