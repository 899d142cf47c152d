"""Running a config on Ray Serve: one front that routes by prompt, and replicas that each hold a server."""
