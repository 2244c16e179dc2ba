"""Models by name. Downloads come only from a server of the test's own."""

import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from commands import refusal, succeeds
from support import REFERENCE, conv, needs_reference, net, section, write_model

import darkcl
from darkcl import zoo
from darkcl.formats import files

COCO_DETECTOR = (
    net() + conv(8, stride=2) + conv(85, 1, activation="linear") + section("yolo", classes=80, anchors="8,8")
)


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Publishes "tiny", whose first address is gone. `asked` lists what has been requested."""
    (folder := tmp_path / "published").mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.asked, server.folder, server.url = [], folder, f"http://127.0.0.1:{server.server_port}"
        checksums = [
            hashlib.sha256(path.read_bytes()).hexdigest() for path in write_model(folder, COCO_DETECTOR, "tiny")
        ]
        files = tuple(zoo.Published((f"{server.url}/old", server.url), f"sha256:{each}") for each in checksums)
        monkeypatch.setattr(zoo, "MODELS", {"tiny": files})
        monkeypatch.setattr(zoo, "cache_folder", lambda: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_model_is_fetched_once(publisher):
    assert darkcl.load("tiny").names == darkcl.load("tiny").names == zoo.COCO_NAMES
    assert publisher.asked == ["/old/tiny.cfg", "/tiny.cfg", "/old/tiny.weights", "/tiny.weights"]


def test_a_damaged_copy_is_fetched_again(publisher):
    path = zoo.fetch_weights("tiny")
    path.write_bytes(b"half")
    assert zoo.fetch_weights("tiny").read_bytes() == (publisher.folder / "tiny.weights").read_bytes()


def test_another_file_is_refused_and_not_kept(publisher, tmp_path):
    (publisher.folder / "tiny.weights").write_text("<html>Moved</html>")
    with pytest.raises(darkcl.FormatError, match=r"(?s)answered 404.*what came is not the published file"):
        darkcl.load("tiny")
    assert [path.name for path in (tmp_path / "cache/models").iterdir()] == ["tiny.cfg"]


def test_offline_the_error_says_what_to_put_where(publisher, tmp_path):
    publisher.shutdown()
    publisher.server_close()
    for file in ("tiny.cfg", "tiny.weights"):
        with pytest.raises(darkcl.FormatError) as error:
            darkcl.load("tiny")
        assert f"{publisher.url}/{file}: the connection failed" in str(error.value)
        assert f"save it as {tmp_path / 'cache/models' / file}" in str(error.value)
        (publisher.folder / file).rename(tmp_path / "cache/models" / file)
    assert darkcl.load("tiny").size == (32, 32)


def test_a_file_of_that_name_comes_first(publisher, tmp_path):
    (tmp_path / "tiny").write_text(COCO_DETECTOR.replace("width=32", "width=64"))
    assert (darkcl.load("tiny").size, publisher.asked) == ((64, 32), [])


def test_a_mistyped_name_lists_the_models(publisher, tmp_path):
    assert "did you mean tiny?" in refusal("detect", "tinny", "photo.png", cwd=tmp_path)
    with pytest.raises(darkcl.FormatError, match="The models are starter, tiny"):
        darkcl.load("tinny")


def test_commands_take_a_name_for_both_files(publisher, photo, tmp_path):
    succeeds("detect", "tiny", "--help", cwd=tmp_path)
    assert publisher.asked == []
    files = publisher.folder / "tiny.cfg", publisher.folder / "tiny.weights"
    succeeds("info", "tiny", cwd=tmp_path)
    by_files = succeeds("detect", *files, photo, "-thresh", "0.5", cwd=tmp_path).lines[1:]
    assert succeeds("detect", "tiny", files[1], photo, "-thresh", "0.5", cwd=tmp_path).lines[1:] == by_files
    assert "/tiny.weights" not in publisher.asked
    assert succeeds("detect", "-thresh", "0.5", "tiny", photo, cwd=tmp_path).lines[1:] == by_files
    assert by_files
    assert {line.partition(":")[0] for line in by_files} <= set(zoo.COCO_NAMES)


def test_a_download_under_way_has_no_name_to_leave_behind(publisher, tmp_path, monkeypatch):
    if not (probe := files._open_unnamed(tmp_path)):
        pytest.skip("this file system has no unnamed files")
    probe.close()
    seen = []
    monkeypatch.setattr(zoo._Bar, "update", lambda *_: seen.append(list((tmp_path / "cache/models").iterdir())))
    zoo.fetch_weights("tiny")
    assert seen[0] == []


@pytest.mark.parametrize("name", zoo.MODELS)
def test_published_files_have_secure_addresses_and_whole_checksums(name):
    for published in zoo.MODELS[name]:
        assert re.fullmatch("sha1:[0-9a-f]{40}|sha256:[0-9a-f]{64}", published.checksum)
        assert {folder.partition(":")[0] for folder in published.folders} == {"https"}


@needs_reference
@pytest.mark.parametrize("suffix", ["cfg", "weights"])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_checksums_are_those_of_the_reference_copies(name, suffix):
    copies = [*REFERENCE.glob(f"cfg/alexeyab/{name}.{suffix}"), *REFERENCE.glob(f"models/*/{name}.{suffix}")]
    if suffix == "weights" and not copies:
        pytest.skip(f"the reference data has no copy of {name}.weights")
    algorithm, _, digest = zoo.MODELS[name][suffix == "weights"].checksum.partition(":")
    assert {hashlib.new(algorithm, copy.read_bytes()).hexdigest() for copy in copies} == {digest}


@needs_reference
def test_cocos_names_are_darknets():
    assert (REFERENCE / "cfg/data/coco.names").read_text().splitlines() == zoo.COCO_NAMES
