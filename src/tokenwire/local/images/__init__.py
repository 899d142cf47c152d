"""Images for a local model: from a data URL to pixels, and to their place among a prompt's tokens."""
