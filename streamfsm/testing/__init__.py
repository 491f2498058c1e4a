"""Recordings and a fake provider, for testing a proxy."""
