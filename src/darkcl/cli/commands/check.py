"""`check`."""

import sys

import click

from darkcl.cli.grammar import Command
from darkcl.cli.terminal import counted, printable, progress_callback, table
from darkcl.evaluation import checking
from darkcl.frontends.loader import ModelFiles, open_model


@click.command(cls=Command)
@click.argument("data", metavar="DATASET")
@click.argument("cfg", required=False)
def check(data: str, cfg: str | None) -> None:
    """Read a whole data set, and list what is wrong with it. It fails on errors, and not on warnings.

    DATASET is a .data file, a data.yaml, COCO JSON, or a folder or zip that holds one of those, Pascal VOC XML, YOLO
    label files or a folder for each class.
    """
    model = open_model(ModelFiles(cfg)) if cfg else None
    with progress_callback("Pictures") as on_progress:
        findings = checking.check_path(data, model, on_progress)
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
