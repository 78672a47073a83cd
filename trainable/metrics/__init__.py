"""Per-image metrics and their evaluation over a split."""
