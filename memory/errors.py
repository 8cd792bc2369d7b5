"""The root of the failures that everlearn reports to its users."""


class EverlearnError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""


class StateError(EverlearnError):
    """The state folder cannot be opened or written."""
