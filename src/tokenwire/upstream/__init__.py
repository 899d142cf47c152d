"""Other servers: where they are, how to ask them, and relaying what they answer."""
