"""HTTP itself: the listener, access, limits, the log and the metrics. It knows no model."""
