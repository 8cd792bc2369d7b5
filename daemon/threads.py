"""Runs the daemon's threads so that none can die unnoticed."""

import logging
import threading
import time
from collections.abc import Callable

from .errors import EverlearnError, RequestError

log = logging.getLogger(__name__)


class Supervisor:
    """The first failure is kept, and stops the daemon: a restart recovers from the ledger."""

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure
        self.failure: str | None = None

    def spawn(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                target()
            except RequestError:
                pass  # the worker has stopped, and gives the reason itself
            except EverlearnError as error:
                self.fail(str(error))
            except BaseException as error:
                log.exception("The %s thread failed.", name)
                self.fail(f"The {name} thread failed: {error!r}.")

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self._on_failure()

    @staticmethod
    def join(threads: list[threading.Thread], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
