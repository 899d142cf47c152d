"""The reader of streams of Anthropic's Messages API."""
