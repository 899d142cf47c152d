"""The reader of foreign Responses streams."""
