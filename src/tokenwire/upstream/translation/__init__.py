"""Serving a request through the chat completions of an upstream that lacks the caller's API."""
