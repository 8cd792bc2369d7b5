"""The protocol says what a message is, and turns bytes into events and requests."""
