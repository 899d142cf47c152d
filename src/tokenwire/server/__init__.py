"""The server: HTTP, the routes, and the models that a request can reach."""
