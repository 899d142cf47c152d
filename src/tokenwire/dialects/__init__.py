"""One module per API: its requests in, its bytes out."""
