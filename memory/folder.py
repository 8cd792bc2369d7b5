"""The state folder: its lock, its format version, and the record of which encoder filled it."""

import os
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from .errors import StateError

FORMAT = 1


def write_durably(path: Path, content: bytes) -> None:
    """After a crash the file holds either all of the old content or all of the new."""
    draft = path.with_name(f"{path.name}.part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class StateFolder:
    """Holds the folder's lock until `close`. `encoder` is None for a new folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ledger_path = path / "ledger.sqlite"
        self._manifest = path / "manifest.json"
        self._lock = FileLock(path / "lock", blocking=False, thread_local=False)
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise StateError(
                f"The state folder {path} is in use by another everlearn. Stop that one, or give"
                " each its own EVERLEARN_STATE_DIR."
            ) from None
        except OSError as error:
            raise StateError(f"The state folder {path} cannot be used: {error}.") from error
        try:
            self.encoder = self._read_encoder()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.release()

    def bind(self, encoder: dict[str, Any]) -> None:
        """Record the encoder of a new folder, or check it against the recorded one."""
        if self.encoder is not None and self.encoder["identity"] != encoder["identity"]:
            raise StateError(
                f"The keys in {self.path} came from another encoder ({_describe(self.encoder)})"
                f" than the one that is set ({_describe(encoder)}), and the two cannot be mixed."
                " Set the first one again, use a new EVERLEARN_STATE_DIR, or move the examples to"
                " this encoder with `everlearn rebuild`."
            )
        if self.encoder != encoder:  # new, or the same weights under another name
            manifest = {"format": FORMAT, "encoder": encoder}
            try:
                write_durably(self._manifest, orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
            except OSError as error:
                raise StateError(f"{self._manifest} cannot be written: {error}.") from error
            self.encoder = encoder

    def _read_encoder(self) -> dict[str, Any] | None:
        if not self._manifest.exists() and not self.ledger_path.exists():
            return None
        try:
            manifest = orjson.loads(self._manifest.read_bytes())
            if manifest["format"] > FORMAT:
                raise StateError(
                    f"The state folder {self.path} has format {manifest['format']}, and this"
                    f" everlearn reads formats up to {FORMAT}. Upgrade everlearn."
                )
            return {**manifest["encoder"], "identity": manifest["encoder"]["identity"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StateError(
                f"{self._manifest} is missing or damaged ({error}), so the ledger's encoder is"
                " unknown. Restore the file from a backup, or copy it from a new state folder made"
                " with the same encoder settings."
            ) from error


def _describe(encoder: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in encoder.items() if value is not None)
