"""Messages and sampling for any graph, as pure functions of per-level features."""
