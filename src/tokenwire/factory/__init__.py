"""From a config to a server that is ready to run."""
