"""A backend is one way to run an encoder's network: its own code, packed, or in int8."""
