"""Backups: a tar file of a state folder at one moment, with checksums."""

import hashlib
import io
import os
import re
import shutil
import sqlite3
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import StateError
from .scrub import Scrub
from .state_folder import (
    BACKUP_DRAFT,
    LEDGER,
    MANIFEST,
    StateFolder,
    has_state,
    read_encoder,
    sync_folder,
)

_SUMS = "SHA256SUMS"
_CHECKPOINTS = "checkpoint-*.safetensors"
_MEMBER = re.compile(r"manifest\.json|ledger\.sqlite|checkpoint-[\w+.-]{1,64}\.safetensors", re.A)
_CHUNK_BYTES = 2**20
_END = bytes(2 * tarfile.BLOCKSIZE)


class Backup:
    """A backup is a copy of a live folder, taken on any thread. It holds files until `close`."""

    def __init__(self, folder: Path, scrub: Scrub) -> None:
        self._time = int(time.time())
        self._files: dict[str, BinaryIO] = {}
        draft = folder / BACKUP_DRAFT
        with ExitStack() as opened:
            try:
                # Checkpoints are replaced, never changed: one that is open now is not ahead of
                # the ledger as it is copied next.
                self._files[MANIFEST] = opened.enter_context((folder / MANIFEST).open("rb"))
                for path in sorted(folder.glob(_CHECKPOINTS)):
                    with suppress(FileNotFoundError):  # an erasure has just deleted it
                        self._files[path.name] = opened.enter_context(path.open("rb"))
                with scrub.held(), closing(sqlite3.connect(folder / LEDGER, timeout=60)) as db:
                    db.execute("PRAGMA synchronous = OFF")  # the copy is only there to be read
                    # Only living rows are copied, so nothing that awaits a scrub is.
                    db.execute("VACUUM INTO ?", [str(draft)])
                    self._files[LEDGER] = opened.enter_context(draft.open("rb"))
            except (OSError, sqlite3.Error) as error:
                raise StateError(
                    f"The state cannot be copied: {error}. A backup needs the ledger's size free in"
                    " the state folder."
                ) from error
            finally:
                draft.unlink(missing_ok=True)
            self.close = opened.pop_all().close

    def chunks(self) -> Iterator[bytes]:
        """Stream the tar file. The checksums come last, so one that is cut short has none."""
        sums = ""
        for name, file in self._files.items():
            size, digest = os.fstat(file.fileno()).st_size, hashlib.sha256()
            yield self._header(name, size)
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
                yield chunk
            yield _padding(size)
            sums += f"{digest.hexdigest()}  {name}\n"
        yield self._header(_SUMS, len(sums)) + sums.encode() + _padding(len(sums)) + _END

    def _header(self, name: str, size: int) -> bytes:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, self._time
        return member.tobuf()


def save_backup(chunks: Iterable[bytes], path: Path) -> int:
    """Write a backup, which appears only once it is whole and checked. Return its size."""
    draft = path.with_name(f"{path.name}.part")
    try:
        with open(draft, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(chunks)
            size = file.tell()
            file.seek(0)
            _unpack(iter(lambda: file.read(_CHUNK_BYTES), b""), None)
            os.fsync(file.fileno())
        draft.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise StateError(f"{path} cannot be written: {error.strerror}.") from error
    finally:
        if draft.is_file():
            draft.unlink()
    return size


def restore_backup(chunks: Iterable[bytes], path: Path) -> None:
    """Restore a backup. After a failure or a crash the folder has no state or all of it."""
    with closing(StateFolder(path)) as folder:
        if has_state(path):
            raise StateError(
                f"{path} holds state already, which a restore never replaces. Name an empty folder"
                " with --state-dir, or move this one away."
            )
        try:
            folder.staging.mkdir()
            _unpack(chunks, folder.staging)
            read_encoder(folder.staging)
            folder.adopt_staging()
        except OSError as error:
            raise StateError(f"The backup cannot be restored to {path}: {error}.") from error
        finally:
            shutil.rmtree(folder.staging, ignore_errors=True)


def _unpack(chunks: Iterable[bytes], folder: Path | None) -> None:
    """Check a backup, and unpack it if given a folder. Only members' names and bytes are used."""
    found: dict[str, str] = {}
    listed = None
    try:
        with tarfile.open(fileobj=io.BufferedReader(_Stream(chunks)), mode="r|*") as archive:
            for member in archive:
                known = member.name == _SUMS or _MEMBER.fullmatch(member.name)
                if not (known and member.isreg()) or member.name in found:
                    raise _damaged(f"it should not hold {member.name[:80]!r}")
                content = archive.extractfile(member)
                assert content is not None
                if member.name == _SUMS:
                    lines = content.read(_CHUNK_BYTES).decode(errors="replace").splitlines()
                    listed = {line[66:]: line[:64] for line in lines}
                    continue
                digest = hashlib.sha256()
                with (folder / member.name).open("wb") if folder else nullcontext() as file:
                    while chunk := content.read(_CHUNK_BYTES):
                        digest.update(chunk)
                        if file:
                            file.write(chunk)
                    if file:
                        file.flush()
                        os.fsync(file.fileno())
                found[member.name] = digest.hexdigest()
    except tarfile.TarError as error:
        raise _damaged(str(error)) from error
    if listed is None:
        raise _damaged("it ends before its checksums")
    for name in sorted({MANIFEST, LEDGER, *found, *listed}):
        if name not in found:
            raise _damaged(f"{name[:80]} is missing")
        if found[name] != listed.get(name):
            raise _damaged(f"the checksum of {name} is wrong")


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _damaged(cause: str) -> StateError:
    return StateError(f"This is not a whole everlearn backup: {cause}. Take or fetch it again.")
