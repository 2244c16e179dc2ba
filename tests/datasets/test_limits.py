"""Zips, XML and YAML stay inside their folder and within their limits."""

import random
import stat
import zipfile

import pytest
from exports import EXPORTS, coco, contents, voc, written, zipped

from darkcl import FormatError
from darkcl.datasets import archive


def zip_of(path, entry, content="", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        file.writestr(entry, content)
    return path


def test_entries_that_lead_outside_are_refused(tmp_path):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    for entry in ("../x", "a\\..\\..\\x", str(tmp_path / "x"), "C:x", "a/.. /x", link):
        with pytest.raises(FormatError, match="outside its folder"):
            archive.unpack(zip_of(tmp_path / "a.zip", entry), folder)
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["a.zip"]


def test_zips_past_a_limit_are_refused(tmp_path, monkeypatch):
    with pytest.raises(FormatError, match="another method"):
        contents(zip_of(tmp_path / "a.zip", "a", method=zipfile.ZIP_BZIP2))
    monkeypatch.setattr(archive, "ANY_GROWTH_UP_TO", 1 << 20)
    with pytest.raises(FormatError, match="unpacks to 2 MiB, and the limit for a zip of its size is 1 MiB"):
        contents(zip_of(tmp_path / "a.zip", "a", bytes(2 << 20)))
    monkeypatch.setattr(archive, "MOST_FILES", 3)
    with pytest.raises(FormatError, match="the limit is 3"):
        contents(zipped(written(tmp_path / "set", EXPORTS["coco"])))


def test_damaged_zips_give_a_clear_error(tmp_path):
    whole, rng, refused = zipped(written(tmp_path / "set", {"a/b.txt": "b" * 99})).read_bytes(), random.Random(0), 0
    for attempt in range(200):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        (folder := tmp_path / str(attempt)).mkdir()
        try:
            archive.unpack(written(tmp_path, {"a.zip": bytes(damaged)}) / "a.zip", folder)
        except FormatError:
            refused += 1
    assert 20 < refused < 200


def test_files_in_a_zip_cannot_name_files_outside_it(tmp_path, monkeypatch):
    outside = written(tmp_path / "outside", {"3.png": 3, "4.png": 4, "3.txt": "", "4.txt": "", "list": "3.png\n4.png"})
    monkeypatch.chdir(outside)
    for name, files in {
        "yaml": {"data.yaml": f"path: {outside}\nval: {outside}\nnames: [a]"},
        "list": {"data.yaml": "val: a.txt\nnames: [a]", "a.txt": f"{outside}/3.png\n{'../' * 9}{outside}/4.png"},
        "data": {"a.data": "valid = list"},
        "data-list": {"a.data": "valid = a.txt", "a.txt": "3.png\n4.png"},
        "coco": {"a.json": coco("valid", f"{outside}/{{}}.png")},
        "voc": {"a.xml": voc(outside / "3.png", [])},
    }.items():
        with pytest.raises(FormatError, match=r"there is no|has no|is not in"):
            contents(zipped(written(tmp_path / name, files)))


@pytest.mark.parametrize("entity", ['"ha"', 'SYSTEM "other.txt"'])
def test_xml_entities_are_refused(entity, tmp_path):
    text = f"\n<!DOCTYPE annotation [<!ENTITY a {entity}>]>\n<annotation><filename>&a;</filename></annotation>"
    with pytest.raises(FormatError, match=r"1.xml, line 2: this declares an entity"):
        contents(written(tmp_path, {"1.xml": text, "1.png": 1, "other.txt": "1.png"}))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", lambda: "#" * (2 << 20), "larger than 1 MiB"),
        ("a.yaml", lambda: "- " * 2000, "nested too deeply"),
        ("a.yaml", lambda: "val: .\nnames: &a [*a, *a]", "a single value belongs here"),
        ("a.json", lambda: "[" * 200_000, "nested too deeply"),
        ("a.xml", lambda: "<annotation>" + " " * (9 << 20), "larger than 8 MiB"),
    ],
)
def test_text_past_a_limit_is_refused(name, text, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        contents(written(tmp_path, {name: text()}) / name)
