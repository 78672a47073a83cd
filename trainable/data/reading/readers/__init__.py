"""One registered reader for each label format."""
