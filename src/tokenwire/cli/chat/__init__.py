"""`tokenwire chat`."""
