"""One module for each kind of comparison. `base.Task` is the interface that `compare` calls."""
