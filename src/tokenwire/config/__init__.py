"""What a server is to serve, and how: from a file, from flags and from the environment."""
