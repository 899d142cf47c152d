"""The prompt cache: what has been computed already, in a slot, in RAM or on disk."""
