import hashlib
import subprocess
import sys

import pytest
from loopback import serve_files

from milbench.errors import MilbenchError
from milbench.io.download import download_files

BODY = bytes(range(251)) * 1000
SHA256 = hashlib.sha256(BODY).hexdigest()
CHUNK_BYTES = 2**16


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    monkeypatch.setattr("milbench.io.download._BACKOFF_FACTOR_S", 0)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def list_entries(parent):
    return [path.name for path in parent.iterdir() if path.suffix != ".lock"]


def test_files_are_downloaded_once_with_a_progress_bar(tmp_path, capsys):
    directory = tmp_path / "new parent" / "données"
    served = {"a.bin": BODY, "b.txt": b"text"}
    with serve_files(served) as server:
        for _ in range(2):
            assert (
                download_files(directory, [server.url], {"a.bin": SHA256, "b.txt": None})
                == directory
            )
    assert server.requested_paths == ["a.bin", "b.txt"]
    assert read_files(directory) == served and list_entries(directory.parent) == ["données"]
    assert "100%" in capsys.readouterr().err


def test_existing_directory_is_not_written_even_if_empty(tmp_path):
    (tmp_path / "set").mkdir()
    with serve_files({"a.bin": BODY}) as server:
        download_files(tmp_path / "set", [server.url], {"a.bin": None})
    assert server.requested_paths == []
    assert list(tmp_path.rglob("*")) == [tmp_path / "set"]


def test_interrupted_transfer_resumes_at_its_offset(tmp_path):
    with serve_files({"a.bin": BODY * 2}, max_bytes=CHUNK_BYTES) as server:
        download_files(tmp_path / "set", [server.url], {"a.bin": None})
    assert server.range_starts == list(range(0, 2 * len(BODY), CHUNK_BYTES))
    assert read_files(tmp_path / "set") == {"a.bin": BODY * 2}


def test_status_503_is_retried(tmp_path):
    with serve_files({"a.bin": BODY}, n_unavailable=3) as server:
        download_files(tmp_path / "set", [server.url], {"a.bin": SHA256})
    assert server.requested_paths == ["a.bin"] * 4


def test_retries_are_limited(tmp_path):
    with (
        serve_files({"a.bin": BODY}, n_unavailable=4) as server,
        pytest.raises(MilbenchError, match="503"),
    ):
        download_files(tmp_path / "set", [server.url], {"a.bin": SHA256})
    assert server.requested_paths == ["a.bin"] * 4


@pytest.mark.parametrize(("supports_ranges", "start"), [(True, CHUNK_BYTES), (False, 0)])
def test_second_call_resumes_a_failed_download(tmp_path, supports_ranges, start):
    served = {"small.txt": b"text", "a.bin": BODY}
    files = dict.fromkeys(served)
    with (
        serve_files(served, max_bytes=CHUNK_BYTES, supports_ranges=False) as server,
        pytest.raises(MilbenchError, match="interrupted repeatedly"),
    ):
        download_files(tmp_path / "set", [server.url], files)
    with serve_files(served, supports_ranges=supports_ranges) as server:
        download_files(tmp_path / "set", [server.url], files)
    assert (server.requested_paths, server.range_starts) == (["a.bin"], [start])
    assert read_files(tmp_path / "set") == served


def test_complete_partial_file_is_not_downloaded_again(tmp_path):
    (tmp_path / ".set.download").mkdir()
    (tmp_path / ".set.download" / "a.bin.part").write_bytes(BODY)
    with serve_files({"a.bin": BODY}) as server:
        download_files(tmp_path / "set", [server.url], {"a.bin": SHA256})
    assert server.range_starts == [len(BODY)] and read_files(tmp_path / "set") == {"a.bin": BODY}


@pytest.mark.parametrize(
    "primary_files", [{}, {"author/a.bin": BODY[::-1]}, {"author/a.bin": BODY}]
)
def test_mirror_is_used_only_if_the_primary_url_fails(tmp_path, primary_files):
    with serve_files({"copy/a.bin": BODY, **primary_files}) as server:
        base_urls = [f"{server.url}/author", f"{server.url}/copy"]
        download_files(tmp_path / "set", base_urls, {"a.bin": SHA256})
    assert server.requested_paths[0] == "author/a.bin"
    assert ("copy/a.bin" in server.requested_paths) == (BODY not in primary_files.values())
    assert read_files(tmp_path / "set") == {"a.bin": BODY}


@pytest.mark.parametrize(
    ("served", "sha256", "cause"),
    [
        ({"a.bin": BODY[::-1]}, SHA256, "wrong checksum"),
        ({"a.bin": b"\n<!DOCTYPE HTML><p>Sign in"}, None, "HTML page"),
        ({}, None, "404"),
    ],
)
def test_failure_lists_the_urls_and_allows_a_retry(tmp_path, served, sha256, cause):
    directory = tmp_path / "set"
    files = {"good.bin": SHA256, "a.bin": sha256}
    with (
        serve_files({"good.bin": BODY, **served}) as server,
        pytest.raises(MilbenchError, match=cause) as error,
    ):
        download_files(directory, [server.url], files)
    assert all(text in str(error.value) for text in [f"{server.url}/good.bin", str(directory)])
    assert not directory.exists() and server.requested_paths == ["good.bin", "a.bin"]
    with serve_files({"a.bin": BODY}) as server:
        assert read_files(download_files(directory, [server.url], files)) == dict.fromkeys(
            files, BODY
        )


def test_verify_callback_can_reject_a_download(tmp_path):
    def verify(staging):
        raise MilbenchError(f"it contains only {list_entries(staging)}")

    with (
        serve_files({"a.bin": BODY}) as server,
        pytest.raises(MilbenchError, match=r"only \['a.bin"),
    ):
        download_files(tmp_path / "set", [server.url], {"a.bin": None}, verify)
    assert list_entries(tmp_path) == []


def test_concurrent_processes_share_one_download(tmp_path):
    code = (
        "import sys, pathlib; from milbench.io.download import download_files;"
        "directory = download_files(pathlib.Path(sys.argv[1]), [sys.argv[2]], {'a.bin': None});"
        "print((directory / 'a.bin').stat().st_size)"
    )
    with serve_files({"a.bin": BODY}) as server:
        command = [sys.executable, "-c", code, tmp_path / "set", server.url]
        jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
        sizes = [int(job.communicate()[0]) for job in jobs]
    assert (sizes, server.requested_paths) == ([len(BODY)] * 8, ["a.bin"])


def test_failed_download_of_many_files_lists_few_urls(tmp_path):
    files = dict.fromkeys(f"{index}.pt" for index in range(900))
    with serve_files({}) as server, pytest.raises(MilbenchError, match="and 888 more") as error:
        download_files(tmp_path / "set", [server.url], files)
    assert len(str(error.value).splitlines()) < 20
