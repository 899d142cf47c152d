"""Exact OpenAI-compatible streaming, at both ends of the wire."""
