"""A model has a generation that serves, and may have another that challenges it."""

from .generation import Context, Generation
from .generations import Generations
from .roster import Roster
