"""Grammars that hold a local model to a call format or a JSON schema."""
