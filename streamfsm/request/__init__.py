"""The neutral request, and all that is done to it between a dialect's reader and another's writer."""
