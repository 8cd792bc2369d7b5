"""`everlearn backup` and `everlearn restore`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..client import DEFAULT_URL, Client
from ..errors import EverlearnError
from ..terminal import print_json, say
from . import options

_WAIT_SECONDS = 3600  # a large ledger is copied before its first byte is sent, maybe for others too


def backup(
    file: Annotated[Path, Argument(help="The tar file to write.")],
    url: options.Url = DEFAULT_URL,
    token: options.Token = None,
    as_json: options.Json = False,
) -> None:
    """Save a running daemon's state to a file."""
    with Client(url, token, _WAIT_SECONDS) as client:
        size = client.backup(file)
    if as_json:
        print_json({"file": str(file), "bytes": size})
    else:
        say(f"Wrote {size:,} bytes to {file}.")


def restore(
    source: Annotated[
        str, Argument(metavar="FILE_OR_URL", help="A backup, or a running daemon's http(s) URL.")
    ],
    if_empty: Annotated[
        bool, Option("--if-empty", help="Do nothing if the folder has state.")
    ] = False,
    config: options.Config = None,
    state_dir: options.StateDir = None,
    token: options.Token = None,
    pairs: options.Set = None,
) -> None:
    """Fill an empty state folder from a backup, or from another replica."""
    from ...memory.folder.backup import restore_backup
    from ...memory.folder.state_folder import has_state

    settings = options.settings_from(config, pairs, {"state_dir": state_dir})
    if if_empty and has_state(settings.state_dir):
        say(f"{settings.state_dir} holds state already, so nothing was restored.")
        return
    if token is None and settings.http.token:
        token = settings.http.token.get_secret_value()
    if source.lower().startswith(("http://", "https://")):
        url = source.rstrip("/").removesuffix("/v1/backup")
        with Client(url, token, _WAIT_SECONDS) as client:
            restore_backup(client.backup_chunks(), settings.state_dir)
    else:
        restore_backup(_read(Path(source)), settings.state_dir)
    say(f"Restored the state to {settings.state_dir}.")


def _read(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
    except OSError as error:
        raise EverlearnError(
            f"{path} cannot be read: {error.strerror}. Give a file, or a URL with http:// or"
            " https://."
        ) from error
