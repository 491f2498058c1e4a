"""The third level: one HTTP call, with no I/O."""
