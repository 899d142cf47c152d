"""Live probes of an endpoint, and the reports of `tokenwire check`."""
