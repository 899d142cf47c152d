"""Reading, repairing and accumulating streams of chat and legacy completions."""
