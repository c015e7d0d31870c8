"""The graph, and the one engine that scores and samples any graph."""
