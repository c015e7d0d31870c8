"""The `Emission` extension point and the built-in families."""
