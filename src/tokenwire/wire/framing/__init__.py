"""Splitting bytes into JSON values. It knows no API."""
