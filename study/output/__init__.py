"""Parquet results, TensorBoard logs and exported models."""
