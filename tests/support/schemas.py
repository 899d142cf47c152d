"""Schemas within every stated limit that are costly all the same."""


def costly(seed=0):
    """Takes many seconds to compile: every pair of its patterns must be shown not to overlap."""
    patterns = {f"^[a-z]*{seed}x[a-z]{{8}}-{n}$": {"type": "null"} for n in range(1500)}
    return {"type": "object", "patternProperties": patterns}
