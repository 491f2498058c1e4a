"""Finding out what a live provider takes, and writing it down as a profile."""
