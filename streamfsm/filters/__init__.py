"""Rewriters of an answer on its way from the upstream to the client."""
