"""Application of a trained model to images and datasets."""
