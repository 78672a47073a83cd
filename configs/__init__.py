"""The presets, which ship in the wheel."""
