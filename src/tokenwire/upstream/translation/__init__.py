"""Serving a request through another API, for an upstream that lacks the caller's."""
