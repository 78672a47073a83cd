"""Local and S3 storage: atomic writes, run records, tensor files and the node-local cache."""
