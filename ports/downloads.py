"""Cached, resumable downloads. A file is cached only if it is complete and passes validation.

The Hub's client discards a partial file, so it only supplies URLs and headers here. Its cache is
shared with other programs, and is never written.
"""

import hashlib
import itertools
import logging
import time
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

import filelock
import huggingface_hub
import platformdirs
import requests
from tqdm import tqdm

from flamejax.errors import InputError
from flamejax.files.hub import HubFile

_RETRY_DELAYS = (1.0, 3.0, 9.0)  # In seconds. The sequence restarts after any progress.
_TIMEOUT_SECONDS = (15, 60)  # To connect, and between reads.
_CHUNK_BYTES = 1 << 16
_log = logging.getLogger(__name__)

type Source = str | HubFile


class RemoteFile(NamedTuple):
    source: Source
    sha256: str | None = None
    fallbacks: tuple[Source, ...] = ()
    """The sources to try in order if `source` fails or has another digest."""


def get_download_directory() -> Path:
    return Path(platformdirs.user_cache_dir("flamejax")) / "downloads"


def download_file(remote: RemoteFile, advice: str) -> Path:
    """Download `remote` unless cached, and return its path. Errors end with `advice`."""
    sources, path = [remote.source, *remote.fallbacks], _get_cache_path(remote.source)
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.parent / ".lock"):
        for cached_path in (path, *_find_hub_copies(sources)):
            if cached_path.exists() and _has_digest(cached_path, remote.sha256):
                return cached_path
        failures: list[str] = []
        # The source with the largest partial file goes first, so that an interrupted run resumes.
        for source in sorted(sources, key=lambda x: -_get_file_size(_get_cache_path(x, ".part"))):
            if failures:
                _log.warning("%s. Trying %s.", failures[-1], _get_url(source))
            try:
                _download_source(source, remote.sha256).replace(path)
            except InputError as error:
                failures.append(f"{_get_url(source)} {error}")
            else:
                _remove_partial_files(*sources)
                return path
    raise InputError(f"{'; '.join(failures)}. {advice}")


def _get_url(source: Source) -> str:
    return source if isinstance(source, str) else huggingface_hub.hf_hub_url(**source._asdict())


def _get_cache_path(source: Source, suffix: str = "") -> Path:
    url = _get_url(source)
    digest = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    return get_download_directory() / f"{digest}-{PurePosixPath(urlsplit(url).path).name}{suffix}"


def _find_hub_copies(sources: list[Source]) -> list[Path]:
    hub_files = (source for source in sources if isinstance(source, HubFile))
    paths = (huggingface_hub.try_to_load_from_cache(**file._asdict()) for file in hub_files)
    return [Path(path) for path in paths if isinstance(path, str)]


def _has_digest(path: Path, sha256: str | None) -> bool:
    with path.open("rb") as file:
        return sha256 is None or hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _download_source(source: Source, sha256: str | None) -> Path:
    """Complete and verify the partial file of `source`, with retries, and return its path."""
    partial_path = _get_cache_path(source, ".part")
    failure_count, max_size = 0, _get_file_size(partial_path)
    while True:
        try:
            _resume_download(source, has_digest=sha256 is not None)
            break
        except requests.RequestException as error:
            status = getattr(error.response, "status_code", None)
            if _get_file_size(partial_path) > max_size:
                failure_count, max_size = 0, _get_file_size(partial_path)
            is_permanent = status and status < 500 and status != 429
            if failure_count == len(_RETRY_DELAYS) or is_permanent:
                cause = "is unreachable, or closed the connection"
                raise InputError(f"returned status {status}" if status else cause) from error
            time.sleep(_RETRY_DELAYS[failure_count])
            failure_count += 1
    if not _has_digest(partial_path, sha256):
        _remove_partial_files(source)
        raise InputError("returned a file with the wrong SHA-256 digest")
    return partial_path


def _resume_download(source: Source, has_digest: bool) -> None:
    """Append the remaining bytes. Restart if the file changed or the server ignores `Range`."""
    partial_path, validator_path = (_get_cache_path(source, x) for x in (".part", ".version"))
    headers = {"Accept-Encoding": "identity"}
    if isinstance(source, HubFile):
        if huggingface_hub.constants.HF_HUB_OFFLINE:
            raise InputError("is not cached, and HF_HUB_OFFLINE is set")
        headers |= huggingface_hub.utils.build_hf_headers()
    if _get_file_size(partial_path) and (has_digest or _get_file_size(validator_path)):
        headers["Range"] = f"bytes={_get_file_size(partial_path)}-"
        if _get_file_size(validator_path):
            headers["If-Range"] = validator_path.read_text()
    url = _get_url(source)
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        status = response.status_code
        if "Range" in headers and status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # The partial file is complete.
        response.raise_for_status()
        is_resumed = status == HTTPStatus.PARTIAL_CONTENT
        chunks = response.iter_content(_CHUNK_BYTES)
        first_chunk = next(chunks, b"")
        if not is_resumed and first_chunk.lstrip().startswith(b"<"):
            raise InputError("returned a web page instead of the file")
        with partial_path.open("ab" if is_resumed else "wb") as file:
            if not is_resumed:
                etag = response.headers.get("ETag", "W/")  # If-Range rejects weak ETags.
                last_modified = response.headers.get("Last-Modified", "")
                validator_path.write_text(last_modified if etag.startswith("W/") else etag)
            remaining_bytes = int(response.headers.get("Content-Length", 0))
            total = file.tell() + remaining_bytes if remaining_bytes else None
            with tqdm(initial=file.tell(), total=total, unit="B", unit_scale=True) as progress:
                for chunk in itertools.chain([first_chunk], chunks):
                    progress.update(file.write(chunk))
                    file.flush()


def _remove_partial_files(*sources: Source) -> None:
    for source, suffix in itertools.product(sources, (".part", ".version")):
        _get_cache_path(source, suffix).unlink(missing_ok=True)


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
