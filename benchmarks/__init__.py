"""Measurements of streamfsm and its peers. See docs/benchmarks.md."""
