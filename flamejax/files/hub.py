"""Downloads into the Hugging Face Hub's cache. Its client restarts a file after a killed run."""

from pathlib import Path
from typing import NamedTuple

from flamejax.errors import InputError


class HubFile(NamedTuple):
    """A file on the Hub. The fields are keyword arguments of the client's functions."""

    repo_id: str
    filename: str
    revision: str


def download_hub_file(file: HubFile) -> Path:
    """Download `file` unless it is cached, and return its path."""
    import huggingface_hub  # Slow to import.

    try:
        return Path(huggingface_hub.hf_hub_download(**file._asdict()))
    except Exception as error:  # The exception types depend on the client version's HTTP library.
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        raise InputError(
            f"{file.filename} of {file.repo_id} cannot be downloaded from the Hugging Face Hub "
            f"({cause}). Check the connection, or HF_ENDPOINT if you use a mirror."
        ) from error
