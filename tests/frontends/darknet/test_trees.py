"""YOLO9000's trees and maps: their files, and the classes that detectors and classifiers give with them."""

import random
from contextlib import suppress

import numpy as np
import pytest
from layer_support import weights_bytes
from support import conv, net, random_picture, section

import darkcl
from darkcl.frontends.darknet.trees import read_map, read_tree
from darkcl.graph.precision import Precision

TREE = "animal -1\nthing -1\ndog 0\ncat 0\npug 2\nterrier 2\n"
NAMES = [line.split()[0] for line in TREE.splitlines()]
GIVEN_PARENT = [0.9, 0.1, 0.8, 0.2, 0.4, 0.6]
WHOLE = [0.9, 0.1, 0.72, 0.18, 0.288, 0.432]


def constant_net(folder, logits, end, **options):
    """Its last convolution gives these values whatever the picture. Its tree is in a `data` folder, as Darknet's is."""
    (folder / "data").mkdir()
    (folder / "data/6.tree").write_text(TREE)
    (folder / "net.cfg").write_text(net(1, 1) + conv(len(logits), 1, activation="linear") + end)
    (folder / "net.weights").write_bytes(weights_bytes([logits, np.zeros(3 * len(logits))]))
    return darkcl.load(folder / "net.cfg", folder / "net.weights", NAMES, **options)


def tree_detector(folder, **options):
    """One box, whose objectness is 0.75."""
    end = section("region", classes=6, softmax=1, tree="data/6.tree")
    return constant_net(folder, np.log([1, 1, 1, 1, 3, *GIVEN_PARENT]), end, **options)


def tree_classifier(folder, **options):
    return constant_net(folder, np.log(GIVEN_PARENT), section("softmax", tree="data/6.tree"), **options)


def scores(result):
    return pytest.approx(dict(zip(result.names, result.confidence.tolist(), strict=True)), abs=1e-5)


@pytest.mark.parametrize(
    ("dialect", "answers"),
    [
        ("alexeyab", {0.5: {"dog": 0.72}, 0.4: {"terrier": 0.432}, 0.8: {"animal": 0.9}, 0.95: {}}),
        ("pjreddie", {0.5: {"dog": 0.75}, 0.7: {"animal": 0.75}, 0.2: {"terrier": 0.75}, 0.95: {"animal": 0.75}}),
    ],
)
def test_hier_says_how_far_down_a_box_goes(dialect, answers, tmp_path):
    network, picture = tree_detector(tmp_path, dialect=dialect), random_picture(4, 4)
    assert scores(network.detect(picture)) == answers[0.5]
    (tmp_path / "data/6.tree").unlink()  # It was read when the model was loaded.
    for hier, expected in answers.items():
        assert scores(network.detect(picture, hier=hier)) == expected
    assert not network.detect(picture, thresh=0.76)


def changed(network, method, *arguments, names=None):
    model = getattr(network._model, method)(*arguments)
    names = names or [network.names[node] for node in model.settings.class_map or range(len(network.names))]
    return darkcl.Network(model, network._shape, names, None, Precision.FP32)


def test_a_map_scores_the_classes_that_it_lists(tmp_path):
    (tmp_path / "some.map").write_text("5\n0\n3\n")
    found = changed(tree_detector(tmp_path), "with_class_map", tmp_path / "some.map").detect(
        random_picture(), thresh=0.2
    )
    assert scores(found) == {"animal": 0.75 * 0.9, "terrier": 0.75 * 0.432}
    assert found.class_id.tolist() == [1, 0]


def test_proposals_are_scored_by_objectness(tmp_path):
    assert scores(
        changed(tree_detector(tmp_path), "with_objectness_only", names=["object"]).detect(random_picture())
    ) == {"object": 0.75}


def test_a_classifier_multiplies_down_the_tree(tmp_path):
    network, picture = tree_classifier(tmp_path), random_picture()
    np.testing.assert_allclose(network.forward(np.zeros((1, 3)))[0], [GIVEN_PARENT], atol=1e-6)
    assert scores(network.classify(picture, 6)) == dict(zip(NAMES, WHOLE, strict=True))
    assert changed(network, "with_ranked_leaves").classify(picture, 4).names == ["terrier", "pug", "cat", "thing"]
    (tmp_path / "leaves").write_text("cat\ndog\n")
    assert scores(changed(network, "with_ranked_leaves", tmp_path / "leaves").classify(picture, 2)) == {
        "dog": 0.72,
        "cat": 0.18,
    }


def test_pjreddies_classifier_ranks_only_leaves(tmp_path):
    best = tree_classifier(tmp_path, dialect="pjreddie").classify(random_picture(), 2)
    assert scores(best) == {"terrier": 0.432, "pug": 0.288}


def test_a_tree_must_have_the_layers_classes(tmp_path):
    with pytest.raises(darkcl.FormatError, match=r"line 12: data/6\.tree has 6 classes, but this layer has 5"):
        constant_net(tmp_path, np.zeros(5), section("softmax", tree="data/6.tree"))


def test_a_tree_as_windows_saves_it(tmp_path):
    (tmp_path / "tree").write_bytes((TREE.replace(" ", "\t").replace("\n", " \r\n") + "\r\n").encode("utf-16"))
    tree = read_tree(tmp_path / "tree")
    assert (list(tree.names), tree.siblings, tree.leaves) == (NAMES, [(0, 2), (2, 2), (4, 2)], {1, 3, 4, 5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -1\nb 1\n", "line 2: the parent must be -1 or an earlier class"),
        ("a -1\nb -1\nc 0\nd 1\ne 0\n", "line 5: the classes whose parent is 0 must be on consecutive lines"),
        ("a -1\nb a\n", "line 2: a tree's line is a name and its parent's number"),
        ("".join(f"n {node - 1}\n" for node in range(300)), "line 257: a tree may have at most 256 levels"),
    ],
    ids=range(4),
)
def test_bad_trees(text, message, tmp_path):
    (tmp_path / "tree").write_text(text)
    with pytest.raises(darkcl.FormatError, match=message):
        read_tree(tmp_path / "tree")


@pytest.mark.parametrize(
    ("text", "message"), [("1\n6\n", "line 2: '6' is not a class from 0 to 5"), ("\n", "is empty")]
)
def test_bad_maps(text, message, tmp_path):
    (tmp_path / "map").write_text(text)
    with pytest.raises(darkcl.FormatError, match=message):
        read_map(tmp_path / "map", 6)


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
def test_mangled_files_give_a_sound_result_or_our_error(tmp_path):
    rng, path = random.Random(0), tmp_path / "file"

    def mangle(text):
        data = bytearray(text.encode())
        for _ in range(rng.randrange(1, 4)):
            data[rng.randrange(len(data))] = rng.choice(b"0129- \n\0\xff")
        path.write_bytes(data)
        return path

    for _ in range(200):
        with suppress(darkcl.FormatError):
            assert all(-1 <= parent < node for node, parent in enumerate(read_tree(mangle(TREE)).parents))
        with suppress(darkcl.FormatError):
            assert set(read_map(mangle("5\n0\n3\n"), 6)) <= set(range(6))
