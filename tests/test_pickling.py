"""A network travels to another process whole, without its files."""

import multiprocessing
import pickle

from support import conv, net, random_picture, section, write_model

import darkcl
from darkcl.frontends.darknet import weights
from darkcl.frontends.loader import find_files, open_model


def test_a_pool_detects_after_the_files_are_gone(detector, monkeypatch):
    monkeypatch.setattr(weights, "_LARGEST_IN_MEMORY", 0)  # As for a large model.
    network = darkcl.load(*detector, names=["ant", "bee", "cat"])
    pictures = [random_picture(seed=seed) for seed in (0, 1)]
    for path in detector:
        path.unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.starmap_async(network.detect, [(picture, 0.7) for picture in pictures]).get(timeout=240)
    expected = [network.detect(picture, 0.7) for picture in pictures]
    assert all(expected)
    assert [each.to_records() for each in found] == [each.to_records() for each in expected]
    assert found[0][:2].draw(pictures[0]) == expected[0][:2].draw()


def test_a_class_tree_and_its_map_travel(tmp_path):
    (tree := tmp_path / "a.tree").write_text("animal -1\ncat 0\ndog 0\n")
    (class_map := tmp_path / "a.map").write_text("2\n1\n")
    files = write_model(tmp_path, net() + conv(8, stride=8) + section("region", classes=3, tree=tree))
    model = open_model(find_files(*files)).with_class_map(class_map)
    assert set(model.paths) == {*files, tree, class_map}
    for path in model.paths:
        path.unlink()
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.checksum(), copy.class_parents, copy.classes) == (model.checksum(), (-1, 0, 0), 2)
    assert copy.lower(copy.input_shape._replace(w=64), hier=0.1).uses_hier
