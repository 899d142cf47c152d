"""The model store: from the name a user types to a GGUF file on disk."""
