"""The HTTP transport and the console."""
