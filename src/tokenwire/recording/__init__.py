"""Recorded traffic: its format on disk, the recorder, and replay."""
