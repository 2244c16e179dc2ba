"""`detector map`, `detector valid`, `detector recall` and `classifier valid`."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from darkcl.cli import reports
from darkcl.cli.grammar import Fraction, flags, model_flags, picture_flags
from darkcl.cli.mpi import TeamCommand
from darkcl.cli.names import refuse_overwriting
from darkcl.cli.problems import Problems
from darkcl.cli.terminal import printable, progress, tell
from darkcl.errors import FormatError, UsageError
from darkcl.evaluation import batches, curves, dataset, precision, recall, submissions
from darkcl.evaluation.dataset import Sample
from darkcl.formats.data import read_data
from darkcl.formats.labels import NO_LABELS, Labels
from darkcl.formats.text import StrPath, file_errors
from darkcl.frontends.darknet.model import as_darknet
from darkcl.inference.classification import ClassificationJob
from darkcl.inference.executor import Job
from darkcl.network import load, predictor_of
from darkcl.ranks.team import Team
from darkcl.vision.images import Picture, Pixels, centre_square
from darkcl.vision.results import Detections

T = TypeVar("T")

_shared = flags(click.argument("data"), click.argument("cfg"), click.argument("weights"), picture_flags, model_flags)


class _CropFirst(ClassificationJob):
    """Both forks score the picture's centre, but pjreddie's cuts it out before resizing."""

    def read(self, picture: Picture) -> Pixels:
        return centre_square(super().read(picture))


class _Run:
    """One model on the `valid=` list of one `.data` file."""

    def __init__(
        self,
        is_detector: bool,
        data: str,
        cfg: str,
        weights: str,
        letter_box: bool,
        no_exif: bool,
        loading: Any,
        team: Team,
    ) -> None:
        self.data, self._team = read_data(data), team
        self.listed = dataset.listed(self.data, "valid")
        self.net = predictor_of(
            load(cfg, weights, self.data.path(dataset.names_key(self.data, not is_detector)), **loading)
        )
        self.model = as_darknet(self.net.model)
        if bool(self.model.native.heads) != is_detector:
            kind = "classifier" if is_detector else "detector"
            raise UsageError(f"{cfg} is a {kind}; see `darkcl {kind} --help`")
        self.classes, self.dialect = len(self.net.names), loading["dialect"]
        if self.data.integer("classes", self.classes) != self.classes:
            self.data.warn(f"classes={self.data.integer('classes')}, but {cfg} has {self.classes}", "classes")
        self.problems = Problems(f"darkcl check {data}")
        self.samples = dataset.present(self.listed, self.problems.report)
        self.letterbox, self._exif = letter_box or None, not no_exif

    def boxes(self) -> dict[Sample, Labels]:
        truth = dataset.boxed(self.samples, self.classes, self.problems.report)
        if not any(truth.values()):
            raise FormatError(f"the pictures of {self.data.path('valid')} have no labelled box to score against")
        return truth

    def each(self, make_job: Callable[..., Job[T]]) -> Iterator[tuple[Sample, T]]:
        """Only rank 0 returns. The others do their share, and end."""
        results = batches.results(
            make_job(exif=self._exif, batch=self._team.from_leader(self.net.batch_size)),
            self.samples,
            self.problems.report,
            self._team,
        )
        if not self._team.leads:
            list(results)
            sys.exit(0)
        return self._counted(results)

    def _counted(self, results: Iterator[T]) -> Iterator[T]:
        done = 0
        with progress("Pictures", len(self.samples)) as show:
            for result in results:
                yield result
                show(done := done + 1)
        if not done:
            raise FormatError(f"no picture of {self.data.path('valid')} could be used")

    def detections(self, thresh: float, nms: float) -> Iterator[tuple[Sample, Detections]]:
        return self.each(partial(self.net.detection, thresh, nms, letterbox=self.letterbox))


@click.command("map", cls=TeamCommand)
@click.option("-iou_thresh", type=Fraction(), default=0.5, show_default=True, help="The overlap that makes a match.")
@click.option("-thresh", type=Fraction(), default=0.25, show_default=True, help="For the counts; AP does not use it.")
@click.option(
    "-points", type=click.IntRange(0, 10001), default=0, help="101 for COCO, 11 for VOC 2007, 0 for the area."
)
@click.option("-chart", metavar="FILE", help="Draw precision against recall, as .png, .jpg, .svg or .pdf.")
@_shared
def mean_precision(iou_thresh: float, thresh: float, points: int, chart: str | None, **options: Any) -> None:
    """Measure mean average precision on DATA's valid= list."""
    if points == 1:
        raise click.BadParameter("it must be 0, or at least 2.", param_hint="-points")
    if chart:
        curves.require_plot(chart)
    run = _Run(True, **options)
    refuse_overwriting([chart], [sample.picture for sample in run.samples])
    truth, difficult = run.boxes(), dataset.difficult(run.data, run.listed, run.classes, run.problems.report)
    tally = precision.Tally(run.classes, iou_thresh)
    for sample, found in run.detections(precision.LOWEST_SCORE, precision.SUPPRESSION):
        tally.add(found, truth[sample], difficult.get(sample, NO_LABELS))
    score = tally.score(thresh, points)
    print("\n".join(reports.precision_lines(score, run.net.names, thresh, iou_thresh, points)), flush=True)
    if chart:
        curves.plot(score, run.net.names, f"mAP@{iou_thresh:.2f} = {score.mean_average_precision:.2%}", chart)
        tell(f"Saved {chart}")
    run.problems.finish()


@click.command("valid", cls=TeamCommand)
@click.option("-out", metavar="NAME", help="The start of the files' names.")
@_shared
def submit(out: str | None, **options: Any) -> None:
    """Write the detections on DATA's valid= list for a scorer.

    DATA's eval= is voc, coco or imagenet, and the files go in its results= folder.
    """
    run = _Run(True, **options)
    if "map" in run.data and run.model.native.tree:
        mapped = run.model.with_class_map(run.data.path("map"))
        run.net = run.net.with_model(mapped, [run.net.names[node] for node in mapped.settings.class_map or ()])
    kind = run.data.choice("eval", "voc", submissions.STEMS)
    folder, stem = Path(run.data.text("results", "results")).expanduser(), out or submissions.STEMS[kind]
    start = Path(f"{folder}/{stem}_")  # NAME may lead into another folder, or end in one.
    folder, stem = start.parent, start.name[:-1]
    files = submissions.files(kind, folder, stem, run.net.names)
    inputs: list[StrPath] = [options["data"], options["cfg"], run.data.path("valid"), run.data.path("names")]
    refuse_overwriting(files, inputs)
    found = run.detections(*submissions.THRESHOLDS[run.dialect])
    with file_errors("make the folder", folder):
        folder.mkdir(parents=True, exist_ok=True)
    if kind == "coco":
        submissions.write_coco(files[0], found, submissions.image_ids(run.samples, run.dialect), len(run.net.names))
    elif kind == "imagenet":
        submissions.write_imagenet(files[0], found, run.listed)
    else:
        submissions.write_voc(files, found, run.samples)
    tell(f"Saved {files[0]}" + f" and {len(files) - 1} more" * (len(files) > 1))
    run.problems.finish()


@click.command("recall", cls=TeamCommand)
@_shared
def proposal_recall(**options: Any) -> None:
    """Measure how many labelled objects get a box of any class."""
    run, coverage = _Run(True, **options), recall.Coverage()
    truth, run.net = run.boxes(), run.net.with_model(run.model.with_objectness_only(), ["object"])
    for sample, proposed in run.detections(recall.LOWEST_OBJECTNESS, recall.SUPPRESSION):
        coverage.add(proposed, truth[sample])
        print(reports.recall_line(coverage), file=sys.stderr)
    print(f"recall = {coverage.recall:.2%} ({coverage.covered} of {coverage.truths} boxes)", flush=True)
    run.problems.finish()


@click.command("valid", cls=TeamCommand)
@click.option(
    "-t", "-top", "top", type=click.IntRange(0), default=0, help="The k of top-k. The default is DATA's top=."
)
@_shared
def accuracy(top: int, **options: Any) -> None:
    """Measure top-1 and top-k accuracy on DATA's valid= list. A picture's class is the label in its path."""
    run = _Run(False, **options)
    top, is_pjreddie = min(top or run.data.integer("top", 1), run.classes), run.dialect == "pjreddie"
    truth = dict(dataset.classed(run.samples, run.net.names, run.problems.report))
    run.samples = list(truth)
    run.net = run.net.with_model(
        run.model.with_ranked_leaves(run.data.path("leaves") if "leaves" in run.data else None), run.net.names
    )

    def ranked(**options: Any) -> ClassificationJob:
        job = run.net.classification(run.classes if is_pjreddie else top, letterbox=bool(run.letterbox), **options)
        return _CropFirst(**vars(job)) if is_pjreddie and not run.letterbox else job

    firsts = among_top = 0
    for index, (sample, best) in enumerate(run.each(ranked)):
        firsts += truth[sample] == best.class_id[0]
        among_top += truth[sample] in best.class_id[:top]
        if is_pjreddie:
            first_two = "".join(f"{score:f}, " for score in best.confidence[best.class_id.argsort()[:2]])
            print(f"{printable(sample.picture)}, {truth[sample]}, {first_two}")
        print(f"{index}: top 1: {firsts / (index + 1):f}, top {top}: {among_top / (index + 1):f}", flush=True)
    run.problems.finish()
