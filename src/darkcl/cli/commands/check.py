"""`check` and `detector calc_anchors`, which read a data set and need no device."""

import sys
from collections.abc import Callable
from contextlib import ExitStack

import click
import numpy as np

from darkcl.cli.grammar import Command, dont_show_flag
from darkcl.cli.problems import Problems
from darkcl.cli.terminal import counted, printable, progress, table
from darkcl.errors import FormatError
from darkcl.evaluation import anchors, checking, dataset
from darkcl.formats.data import read_data, read_names
from darkcl.formats.text import replacing
from darkcl.frontends.darknet.builder import MOST_CHANNELS
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.model import LONGEST_SIDE


@click.command(cls=Command)
@click.argument("data")
@click.argument("cfg", required=False)
def check(data: str, cfg: str | None) -> None:
    """Read a whole data set, and list what is wrong with it. It fails on errors, and not on warnings."""
    options, model = read_data(data), DarknetModel(read_cfg(cfg)) if cfg else None
    with ExitStack() as bar:
        updates: list[Callable[[float], None]] = []

        def on_progress(done: int, total: int) -> None:
            if not updates:
                updates.append(bar.enter_context(progress("Pictures", total)))
            updates[0](done)

        findings = checking.check(options, model, on_progress)
    for problem in findings.problems:
        print(printable(f"{problem.where}: {'warning' if problem.is_warning else 'error'}: {problem.what}"))
    if findings.problems:
        print()
    if findings.lists:
        _print_counts(findings)
    errors, warnings = len(findings.errors), len(findings.problems) - len(findings.errors)
    rotated = f", {counted(findings.rotated, 'rotated photo')}" * bool(findings.rotated)
    print(f"{counted(errors, 'error')}, {counted(warnings, 'warning')}{rotated}.")
    if errors:
        sys.exit(1)


def _print_counts(findings: checking.Findings) -> None:
    lists, names = findings.lists.values(), dict(enumerate(findings.names))
    ids = sorted({*names, *(class_id for each in lists for class_id in each.per_class)})
    rows: list[list[object]] = [[i, names.get(i, ""), *(each.per_class[i] for each in lists)] for i in ids]
    rows.append(["", "(all classes)", *(each.per_class.total() for each in lists)])
    rows.append(["", "(pictures)", *(each.pictures for each in lists)])
    if not findings.is_classifier:
        rows.append(["", "(pictures with no box)", *(each.backgrounds for each in lists)])
    title = "Pictures per class" if findings.is_classifier else "Boxes per class"
    table(["Id>", title, *(f"{key}>" for key in findings.lists)], rows)
    print()


@click.command("calc_anchors", cls=Command)
@click.argument("data")
@click.option("-num_of_clusters", type=click.IntRange(1, 256), default=5, show_default=True, help="How many anchors.")
@click.option(
    "-width", type=click.IntRange(1, LONGEST_SIDE), required=True, help="The cfg's; for [region], the grid's."
)
@click.option("-height", type=click.IntRange(1, LONGEST_SIDE), required=True, help="Likewise.")
@click.option("-show", is_flag=True, expose_value=False, help="Accepted for Darknet's sake; no window opens.")
@dont_show_flag
def calc_anchors(data: str, num_of_clusters: int, width: int, height: int) -> None:
    """Choose anchors for DATA's train= list. Writes anchors.txt and counters_per_class.txt."""
    options, problems = read_data(data), Problems(f"darkcl check {data}")
    is_counted = "classes" in options or "names" not in options
    classes = options.integer("classes", most=MOST_CHANNELS) if is_counted else len(read_names(options.path("names")))
    samples = dataset.listed(options, "train")
    print(f"\n num_of_clusters = {num_of_clusters}, width = {width}, height = {height} ")
    print(f" read labels from {len(samples)} images ", flush=True)
    with progress("Labels", len(samples)) as show:
        labels = dataset.boxed(samples, classes, problems.report, show).values()
    if not any(labels):
        raise FormatError(f"the pictures of {options.path('train')} have no labelled box")
    sizes = np.concatenate([each.boxes[:, 2:] for each in labels]) * np.array([width, height], np.float64)
    with progress("Clustering", None):
        centres, mean_iou = anchors.cluster(sizes, num_of_clusters)
    per_class = np.bincount(np.concatenate([each.class_id for each in labels]), minlength=classes)
    counters = "counters_per_class = " + ", ".join(map(str, per_class))
    # A small width is a grid's, whose anchors are in cells.
    pairs = ", ".join(("{:3.0f},{:3.0f}" if width > 32 else "{:2.4f},{:2.4f}").format(*each) for each in centres)
    print(f"\n{counters}\n\n avg IoU = {mean_iou * 100:2.2f} % \n")
    print(f"Saving anchors to the file: anchors.txt \nanchors = {pairs}", flush=True)
    for path, text in (("anchors.txt", pairs), ("counters_per_class.txt", counters)):
        with replacing(path) as file:
            file.write(text.encode())
    problems.finish()
