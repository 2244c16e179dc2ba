"""`darkcl.benchmark` and `darkcl.tune`. tests/runtime/test_tuning.py covers what the search chooses."""

import json

import pytest
from support import conv, net, write_model

import darkcl
from darkcl.runtime import tuning


def test_benchmark(classifier):
    network = darkcl.load(*classifier)
    result = darkcl.benchmark(network, batch=2, layers=True)
    assert (result.device, result.batch, result.width, result.height) == (network.device, 2, 16, 16)
    assert min(result.forward_ms, result.detect_ms) > 0
    assert any("convolutional" in each.layer for each in result.layers)


def test_tune_stores_its_choices_and_reports_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "tuning_file", lambda target: tmp_path / "tuned.json")
    network, steps = darkcl.load(*write_model(tmp_path, net(8, 8, 8) + conv(16, 1))), []
    result = darkcl.tune(network, seconds=0.001, on_progress=lambda *step: steps.append(step))
    assert steps[0] == (0, 0.001)
    assert 0 < result.tuned_ms <= result.default_ms
    assert len(json.loads(result.file.read_text())["choices"]) == 1


@pytest.mark.parametrize("call", ["benchmark", "tune"])
def test_wrong_arguments(call, classifier):
    with pytest.raises(darkcl.UsageError, match="batch must be"):
        getattr(darkcl, call)(darkcl.load(*classifier), 0)
    with pytest.raises(darkcl.UsageError, match="the network from"):
        getattr(darkcl, call)("classifier.cfg")
