"""Local models: the store, prompts, and the batching engine."""
