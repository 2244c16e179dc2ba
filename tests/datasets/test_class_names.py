"""Matching a data set's classes to a model's."""

from pathlib import Path

import pytest

from darkcl import DarkclWarning, FormatError
from darkcl.datasets.class_names import match_classes
from darkcl.datasets.dataset import Dataset


def matched(given, own, used=None, **options):
    used = range(len(given)) if used is None else used
    names, ids = match_classes(Dataset(Path(), {}, given, **options), used, own, "m.cfg")
    return [(ids[each], names[ids[each]]) for each in used]


def test_darknets_and_ultralytics_spellings_agree():
    darknet = ["motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"]
    ultralytics = ["tv", "dining table", "potted plant", "couch", "airplane", "motorcycle"]
    for given, own in ((darknet, ultralytics), (ultralytics, darknet)):
        assert matched(given, own) == list(enumerate(own))[::-1]


def test_the_closest_spelling_wins_and_unused_classes_need_no_match():
    assert matched(["A", "N/A", "a", "-"], ["-", "a", "A", "_"], used=[0, 2, 3]) == [(2, "A"), (1, "a"), (0, "-")]
    assert matched(["Crane", "Crane"], ["crane", "crane"]) == [(0, "crane"), (1, "crane")]


def test_numbered_classes():
    assert matched(["dog", "cat"], ["0", "1"]) == [(0, "dog"), (1, "cat")]
    assert matched(["0", "1"], ["dog", "cat"]) == [(0, "dog"), (1, "cat")]
    assert matched(["10", "2"], [str(each) for each in range(11)]) == [(10, "10"), (2, "2")]
    with pytest.warns(DarkclWarning, match="alphabetical"):
        assert matched(["cat", "dog"], ["0", "1"], has_class_ids=False) == [(0, "cat"), (1, "dog")]
    with pytest.raises(FormatError, match=r"2 class names, but m.cfg has 3 classes .* names file"):
        matched(["cat", "dog"], ["0", "1", "2"])


def test_ids_are_used_only_where_no_name_contradicts_them():
    with pytest.warns(DarkclWarning, match="no class 'Hund', so .* by id"):
        assert matched(["cat", "Hund"], ["cat", "dog"]) == [(0, "cat"), (1, "dog")]
    for given, has_class_ids in ((["Hund", "cat"], True), (["Hund", "Katze"], False)):
        with pytest.raises(FormatError, match=r"no class 'Hund'.* Its classes are 'cat', 'dog'"):
            matched(given, ["cat", "dog"], has_class_ids=has_class_ids)
