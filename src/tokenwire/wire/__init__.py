"""Other servers' streams: one reader behind checking, repairing and accumulating. It does no I/O."""
