"""The HTTP side: routes, limits and the life of a response."""
