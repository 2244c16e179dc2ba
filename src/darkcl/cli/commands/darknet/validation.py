"""What the commands that run a model on a .data file's valid= list have in common."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from darkcl.cli.grammar import flags, picture_flags, runs_model
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.problems import Problems
from darkcl.cli.terminal import progress_callback
from darkcl.datasets.darknet import listed_in, names_key
from darkcl.errors import UsageError
from darkcl.evaluation.validation import Validation
from darkcl.formats.data import read_data
from darkcl.formats.options import Options
from darkcl.network import predictor_of
from darkcl.ranks.group import ProcessGroup

validation_arguments = flags(click.argument("data"), picture_flags, runs_model())


@contextmanager
def validation(
    is_detector: bool, model: ModelArgument, data: str, letter_box: bool, no_exif: bool, process_group: ProcessGroup
) -> Iterator[tuple[Validation, Options]]:
    """Yields the run and the .data file. Faults in the data set are printed as they are met, and fail it at the end."""
    options = read_data(data)
    dataset = listed_in(options)
    net = predictor_of(model.load(options.path(names_key(options, not is_detector))))
    if net.model.unrecognised:
        raise UsageError(net.model.unrecognised)
    if (net.model.task not in ("classify", None)) != is_detector:
        kind = "classifier" if is_detector else "detector"
        raise UsageError(f"{model.file} is a {kind}; see `darkcl {kind} --help`")
    if options.integer("classes", len(net.names)) != len(net.names):
        options.warn(f"classes={options.integer('classes')}, but {model.file} has {len(net.names)}", "classes")
    problems = Problems(f"darkcl check {data}")
    with progress_callback("Pictures") as show:
        yield Validation(net, dataset, problems.report, show, letter_box or None, not no_exif, process_group), options
    if process_group.is_root:
        problems.finish()
