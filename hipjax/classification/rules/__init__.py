"""Rules, which turn regions into class scores: the extension point in `base`, and a module for each built-in rule."""
