"""A training run's report, and the review of a model that it shows."""

import base64
import io
import math
import os
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from commands import rotated_exif, write_data_set, write_files
from PIL import Image

import darkcl
from darkcl.datasets.dataset import Sample
from darkcl.datasets.opening import open_dataset
from darkcl.evaluation.accuracy import AccuracyTally, Guess
from darkcl.evaluation.coco_metrics import CocoTally
from darkcl.evaluation.mistakes import Mistake, Review, review, worst_detections
from darkcl.evaluation.report import Progress, write_report
from darkcl.evaluation.report.plots import MOST_POINTS, plot
from darkcl.evaluation.validation import Validation
from darkcl.formats.labels import Labels
from darkcl.network import predictor_of

A, B, C = ([x, 0.5, 0.2, 0.4] for x in (0.1, 0.5, 0.8))
PROGRESS = Progress([(1, 9.0), (2, 3.0)], [(2, {"mAP@0.5": 0.5})], best_iteration=2)


class Page(HTMLParser):
    def __init__(self, folder, result, title="run", settings=None, progress=PROGRESS):
        super().__init__()
        path = folder / "report.html"
        write_report(path, title=title, status=title, settings=settings or {}, progress=progress, review=result)
        self.tags, self.texts, self.source = [], [], path.read_text("utf-8")
        self.feed(self.source)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


def reviewed(folder, names, pictures, thresh=0.5):
    """`pictures` gives each file's labels as (class, box), and its detections as (class, score, box)."""
    tally, matches = CocoTally(names), {}
    for name, (truth, found) in pictures.items():
        write_files(folder, {name: 1})
        class_ids, scores, boxes = ([each[i] for each in found] for i in range(3))
        arrays = np.array(boxes, np.float32).reshape(-1, 4), np.array(scores, np.float32), np.array(class_ids, int)
        labels = Labels(np.array([each[0] for each in truth]), np.array([each[1] for each in truth], np.float32))
        detections = darkcl.Detections(*arrays, [names[i] for i in class_ids], (640, 480))
        matches[Sample(folder / name, folder)] = tally.add(detections, labels)
    return Review(scores := tally.scores(thresh), *worst_detections(matches, scores))


def test_the_worst_pictures_come_first_with_their_boxes(tmp_path):
    pictures = {
        "right.png": ([(0, A)], [(0, 0.9, A), (1, 0.4, B)]),
        "faint.png": ([(0, A)], [(1, 0.6, B), (0, 0.25, A)]),
        "two.png": ([(0, A), (1, B), (1, C)], [(1, 0.875, A), (1, 0.75, C)]),
    }
    result = reviewed(tmp_path, ["ant", "bee"], pictures)
    for mistakes in (result.misses, result.false_alarms):
        assert [each.picture.name for each in mistakes] == ["two.png", "faint.png"]
    boxes = [("missed", "ant", -1), ("missed", "bee", -1), ("found", "bee", 0.75), ("false", "bee", 0.875)]
    assert [box[:3] for box in result.misses[0].boxes] == boxes
    page = Page(tmp_path, result)
    assert "2 of 3 missed" in page.text
    assert "ant 0.25" in page.text
    assert f"-thresh {result.scores.best_thresh:.3f}" in page.text
    assert ("div", {"class": "box missed stressed", "style": "inset:30.0% 40.0% 30.0% 40.0%"}) in page.tags
    assert "ant 1 1 1 bee 1 1 (background) 1" in page.text


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    name = "\"'></title><script>alert(1)</script>{{ 7 * 7 }} &amp; 猫"
    file = "a&lt;b' onerror='x.png" if os.name == "nt" else '"><img src=x onerror=y>.png'
    result = reviewed(tmp_path, [name], {file: ([(0, A)], [(0, 0.9, B)])})
    page = Page(tmp_path, result, name, {name: name, "Data": "bad \udcff"}, Progress(scores=[(1, {name: 1, "b": 0})]))
    assert page.texts.count(name) > 6
    assert page.values("alt") == [file] * 2
    assert "bad ?" in page.texts
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    assert [source[:23] for source in page.values("src")] == ["data:image/jpeg;base64,"] * 2
    assert not page.values("onerror")
    assert not re.search(r"url\(|@import|https?:", page.source)


def test_pictures_are_upright_small_and_read_once(tmp_path):
    result = reviewed(tmp_path, ["ant"], dict.fromkeys(["1.jpg", "2.jpg"], ([(0, A)], [])))
    Image.new("RGB", (2000, 1000)).save(tmp_path / "1.jpg", exif=rotated_exif())
    (tmp_path / "2.jpg").unlink()
    page = Page(tmp_path, result)
    [source] = page.values("src")
    assert Image.open(io.BytesIO(base64.b64decode(source[23:]))).size == (256, 512)
    assert "could not be read" in page.text
    assert "finds no labelled box" in page.text
    (tmp_path / "1.jpg").unlink()
    assert Page(tmp_path, result).source == page.source


def test_a_thousand_classes_show_those_that_are_confused(tmp_path):
    tally = AccuracyTally([f"c{i}" for i in range(1000)], 5)
    for labelled, predicted in [*zip(range(1000), range(1000), strict=True), *[(700, 900)] * 3, (5, 6)]:
        tally.add(labelled, [predicted])
    page = Page(tmp_path, Review(tally.scores(), wrong_guesses=[Mistake(tmp_path / "a.png", (), Guess(700, 900, 0.8))]))
    headings = [attrs["title"] for _, attrs in page.tags if attrs.get("scope") == "row"]
    assert {"c5", "c6", "c700", "c900", "(988 other classes)"} < set(headings)
    assert "Times c700 c900 3 c5 c6 1" in page.text
    assert "F1 c700 4 1.000 0.250 0.400" in page.text
    assert "c700 taken for c900 (0.80)" in page.text
    assert len(page.source) < 400_000


@pytest.mark.parametrize("is_running", [False, True])
def test_a_run_that_has_just_begun(is_running, tmp_path):
    page = Page(tmp_path, None, settings={"Batch": 16}, progress=Progress([(1, math.nan)], is_running=is_running))
    assert "no loss yet" in page.text
    assert "Settings Batch 16" in page.text
    assert ("refresh" in page.values("http-equiv")) == is_running


def test_where_a_plot_puts_its_points():
    drawn = plot({"a": [(0, 0), (500, math.inf), (1500, 0.25), (2000, 1)]}, mark=(500, "here"))
    assert drawn.lines[0].points == [(0, 100), (75, 75), (100, 0)]
    assert drawn.x_ticks == [(0, "0"), (25, "500"), (50, "1,000"), (75, "1,500"), (100, "2,000")]
    assert drawn.mark == (25, "here")
    drawn = plot({"a": [(1, 900), (2, 0), (3, 10), (4, 0.2)]}, is_log=True)
    assert [tick.label for tick in drawn.y_ticks] == ["0.1", "1", "10", "100", "1000"]
    assert drawn.lines[0].points[1] == (75, 50)


def test_any_losses_stay_inside_their_plot():
    rng = np.random.default_rng(0)
    for count in rng.choice([1, 2, 50, 500], 60):
        losses = 10 ** (rng.integers(-9, 9) + rng.choice([0, 0.01, 1, 8]) * rng.uniform(-1, 1, count))
        drawn = plot({"a": list(enumerate(losses))}, is_log=True)
        assert 2 <= len(drawn.y_ticks) <= 7
        assert len(points := np.array(drawn.lines[0].points)) == min(count, MOST_POINTS)
        assert ((points >= 0) & (points <= 100)).all()


def scored_both_ways(network, data):
    with open_dataset(data) as dataset:
        result = review(Validation(predictor_of(network), dataset.validation, pytest.fail), dataset)
    assert result.scores.to_dict() == darkcl.evaluate(network, data).to_dict()
    return result


def test_a_detectors_review_agrees_with_its_scores(detector, tmp_path):
    write_data_set(tmp_path)
    result = scored_both_ways(darkcl.load(*detector), tmp_path / "obj.data")
    missed = [box for each in result.misses for box in each.boxes if box.kind == "missed"]
    assert len(missed) == 9 - result.scores.confusion.trace() > 0


def test_a_classifiers_review_agrees_with_its_scores(classifier, tmp_path):
    network = darkcl.load(*classifier)
    write_files(tmp_path, {f"set/{name}/{name}.png": i for i, name in enumerate(network.names)})
    result = scored_both_ways(network, tmp_path / "set")
    assert len(result.wrong_guesses) == len(network.names) - result.scores.confusion.trace() > 0
    for picture, _, guess in result.wrong_guesses:
        assert network.names[guess.labelled] == picture.stem
        assert (network.names[guess.predicted], pytest.approx(guess.confidence, 1e-4)) == network.classify(picture)[0]
