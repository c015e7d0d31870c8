"""Networks that turn tiles of a film into a pyramid of feature maps."""
