"""Filter banks, the packet transform, the best basis and context features."""
