"""Pictures of samples, clips and arrays, for `preview` and for the viewer."""
