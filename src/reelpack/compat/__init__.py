"""Other libraries' interfaces on reelpack's codecs: change the import and nothing else."""
