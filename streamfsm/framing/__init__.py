"""From bytes to payloads."""
