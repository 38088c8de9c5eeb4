"""Resumption, fallback sources and the Hub's cache, against a server on loopback."""

import hashlib
import os
import re
import socket
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest

import flamejax
from flamejax.files import imagenet, siglip
from flamejax.files.hub import HubFile, download_hub_file
from ports.downloads import RemoteFile, download_file

HUB_FILE = HubFile("o/r", "a.pt", "1" * 40)
HUB_PATH = f"/o/r/resolve/{HUB_FILE.revision}/a.pt"
WEB_PAGE = b"<!DOCTYPE html><title>Quota exceeded</title>"
CHUNK_BYTES = 1 << 16
DATA = np.random.default_rng(0).bytes(5 * CHUNK_BYTES)
DIGEST = hashlib.sha256(DATA).hexdigest()


def get_start_chunks(http_server):
    return [start // CHUNK_BYTES for _, start in http_server.requests]


def test_interrupted_download_resumes(http_server):
    http_server.truncations = [CHUNK_BYTES] * 4
    remote = RemoteFile(http_server.publish("/a", DATA), DIGEST)
    assert [download_file(remote, "").read_bytes() for _ in range(2)] == [DATA, DATA]
    assert get_start_chunks(http_server) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("new_data", "start"), [(DATA, 2), (DATA[::-1], 0)], ids=["same", "changed"]
)
def test_partial_download_resumes_unless_etag_changed(http_server, new_data, start):
    http_server.truncations = [2 * CHUNK_BYTES, 0, 0]
    with pytest.raises(flamejax.InputError, match="closed the connection"):
        download_file(RemoteFile(http_server.publish("/a", DATA)), "")
    assert (
        download_file(RemoteFile(http_server.publish("/a", new_data)), "").read_bytes() == new_data
    )
    assert get_start_chunks(http_server) == [0, 2, 2, start]


def test_retries_are_bounded_without_range_support(http_server):
    http_server.truncations, http_server.supports_ranges = [CHUNK_BYTES] * 4, False
    remote = RemoteFile(http_server.publish("/a", DATA), DIGEST)
    with pytest.raises(flamejax.InputError, match="closed the connection"):
        download_file(remote, "")
    assert download_file(remote, "").read_bytes() == DATA


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_killed_hub_download_resumes(http_server, tmp_path):
    http_server.publish(HUB_PATH, DATA)
    http_server.truncations = [2 * CHUNK_BYTES]
    http_server.can_close.clear()
    remote = RemoteFile(HUB_FILE, DIGEST)
    script = f"""if True:
        import platformdirs
        from ports.downloads import HubFile, RemoteFile, download_file
        platformdirs.user_cache_dir = lambda name: {str(tmp_path / "cache")!r}
        download_file({remote!r}, "")
    """
    environment = {name: x for name, x in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": http_server.address, "HF_HOME": str(tmp_path / "hub")}
    environment["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as process:
        deadline = time.monotonic() + 120
        while process.poll() is None and time.monotonic() < deadline:
            if [x.stat().st_size for x in tmp_path.rglob("*.part")] == [2 * CHUNK_BYTES]:
                break
            time.sleep(0.02)
        process.kill()
    http_server.can_close.set()
    assert download_file(remote, "").read_bytes() == DATA
    assert get_start_chunks(http_server) == [0, 2]


def test_complete_partial_file_is_not_downloaded_again(http_server):
    remote = RemoteFile(http_server.publish("/a", DATA), DIGEST)
    path = download_file(remote, "")
    path.rename(f"{path}.part")
    assert download_file(remote, "").read_bytes() == DATA
    assert get_start_chunks(http_server) == [0, 5]


@pytest.mark.parametrize("first_data", [None, DATA[::-1], WEB_PAGE], ids=["404", "digest", "page"])
def test_invalid_source_falls_back_and_result_is_cached(http_server, first_data):
    if first_data:
        http_server.publish(HUB_PATH, first_data)
    remote = RemoteFile(HUB_FILE, DIGEST, (http_server.publish("/download?id=1", DATA),))
    paths = [download_file(remote, "") for _ in range(2)]
    assert [path.read_bytes() for path in paths] == [DATA, DATA]
    assert http_server.requests == [(HUB_PATH, 0), ("/download?id=1", 0)]
    assert list(paths[0].parent.glob("[!.]*")) == paths[:1]


def test_unreachable_source_falls_back(http_server):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/a"
        remote = RemoteFile(url, DIGEST, (f"{http_server.address}/a",))
        with pytest.raises(flamejax.InputError, match=r"unreachable.*status 404\. Advice"):
            download_file(remote, "Advice")
        http_server.publish("/a", DATA)
        assert download_file(remote, "").read_bytes() == DATA


def test_interrupted_fallback_resumes_before_first_source_is_retried(http_server):
    http_server.publish(HUB_PATH, DATA[::-1])
    http_server.truncations = [None, 2 * CHUNK_BYTES, 0, 0]
    remote = RemoteFile(HUB_FILE, DIGEST, (http_server.publish("/b", DATA),))
    with pytest.raises(flamejax.InputError, match=r"wrong SHA-256.*closed the connection"):
        download_file(remote, "")
    http_server.requests.clear()
    assert download_file(remote, "").read_bytes() == DATA
    assert http_server.requests == [("/b", 2 * CHUNK_BYTES)]


def test_web_page_does_not_replace_partial_file(http_server):
    http_server.truncations = [2 * CHUNK_BYTES, 0, 0]
    for data, message in ((DATA, "closed the connection"), (WEB_PAGE, "web page")):
        with pytest.raises(flamejax.InputError, match=message):
            download_file(RemoteFile(http_server.publish("/a", data), DIGEST), "")
    download_file(RemoteFile(http_server.publish("/a", DATA), DIGEST), "")
    assert get_start_chunks(http_server)[-1] == 2


def test_hub_cache_is_read_and_never_modified(http_server, tmp_path, monkeypatch):
    http_server.publish(HUB_PATH, DATA[::-1])
    cached_path, expected_files = download_hub_file(HUB_FILE), read_tree(tmp_path / "hub")
    remote = RemoteFile(HUB_FILE, DIGEST, (http_server.publish("/b", DATA),))
    download_file(remote, "").unlink()
    assert read_tree(tmp_path / "hub") == expected_files
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    cached_digest = hashlib.sha256(DATA[::-1]).hexdigest()
    assert download_file(RemoteFile(HUB_FILE, cached_digest), "") == cached_path
    with pytest.raises(flamejax.InputError, match="HF_HUB_OFFLINE"):
        download_file(RemoteFile(HUB_FILE, DIGEST), "")


@pytest.mark.parametrize("load", [siglip.load_siglip, lambda: imagenet.load_imagenet_resnet(64)])
def test_hub_weights_are_requested_at_a_commit(monkeypatch, load):
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", download := mock.Mock(side_effect=OSError)
    )
    with pytest.raises(flamejax.InputError, match="cannot be downloaded from the Hugging Face Hub"):
        load()
    assert re.fullmatch("[0-9a-f]{40}", download.call_args.kwargs["revision"])
