"""Starting a coding agent on the proxy, and examining a provider."""
