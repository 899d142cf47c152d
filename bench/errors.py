class BenchError(Exception):
    """A server failed or gave an invalid answer, so no figure can be trusted."""
