"""`darkcl.export`, and the other calls that load at first use."""

import json
import pkgutil

import numpy as np
import onnxruntime
import pytest
from support import link, random_input

import darkcl


def test_export_keeps_the_networks_size_names_and_values(classifier, tmp_path):
    network, x = darkcl.load(*classifier, ["ant", "bee", "cow"], size=(24, 8)), random_input(2, 3, 8, 24)
    session = onnxruntime.InferenceSession(darkcl.export(network, tmp_path / "net.onnx"))
    assert json.loads(session.get_modelmeta().custom_metadata_map["names"]) == network.names
    np.testing.assert_allclose(session.run(None, {"images": x})[0], network.forward(x)[0], atol=1e-5)


def test_export_replaces_none_of_the_models_files(classifier, tmp_path):
    link(tmp_path / "link.onnx", classifier[1])
    for path, message in ((classifier[1], "ends in .onnx"), (tmp_path / "link.onnx", "one of the inputs")):
        with pytest.raises(darkcl.UsageError, match=message):
            darkcl.export(darkcl.load(*classifier), path)


def test_every_public_name_exists_and_no_module_hides_one():
    assert not {module.name for module in pkgutil.iter_modules(darkcl.__path__)} & set(darkcl.__all__)
    assert [getattr(darkcl, name).__name__ for name in darkcl.__all__] == darkcl.__all__
