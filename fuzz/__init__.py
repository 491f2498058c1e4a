"""Checks that try to break the package: fuzz targets, deliberate faults and oversized input."""
