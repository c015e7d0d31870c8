"""One reader per file format. Each module's `read_frame` returns a `Frame`, upright, in which larger is brighter."""
