"""What the readers of Responses and Messages share: named events that open, fill and close blocks."""
