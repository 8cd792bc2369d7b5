"""Downloads a file into the cache, and keeps it only if its checksum is right."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import httpx

from ...daemon.terminal import progress_bar
from ..errors import DataError
from ..storage import replacing

_TIMEOUT_SECONDS = 60


class Remote(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def download(remote: Remote, folder: Path) -> None:
    """Download a file. One that is already there is fetched again only if it is damaged."""
    path = folder / remote.name
    if path.is_file():
        with path.open("rb") as stored:
            if hashlib.file_digest(stored, "sha256").hexdigest() == remote.sha256:
                return
    remedy = f"Get the file another way, and put it in $EVERLEARN_DATA_DIR/{folder.name}/."
    digest = hashlib.sha256()
    try:
        with (
            replacing(path) as file,
            httpx.stream("GET", remote.url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as got,
            progress_bar() as bar,
        ):
            if not got.is_success:
                raise DataError(f"{remote.url} answered {got.status_code}. {remedy}")
            size = int(got.headers.get("content-length", 0))
            task = bar.add_task(f"Downloading {remote.name}", total=size or None)
            for chunk in got.iter_bytes():
                file.write(chunk)
                digest.update(chunk)
                bar.update(task, completed=got.num_bytes_downloaded)
            if digest.hexdigest() != remote.sha256:
                raise DataError(
                    f"{remote.url} has the SHA-256 checksum {digest.hexdigest()}, where"
                    f" {remote.sha256} is expected, so it was not kept. {remedy}"
                )
    except httpx.HTTPError as error:
        raise DataError(f"{remote.url} cannot be downloaded ({error}). {remedy}") from error
