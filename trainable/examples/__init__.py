"""Small programs that use the losses outside crowd counting."""
