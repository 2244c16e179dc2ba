"""`detector calc_anchors`."""

import click

from darkcl.cli.grammar import Command, dont_show_flag
from darkcl.cli.problems import Problems
from darkcl.cli.terminal import progress_callback
from darkcl.datasets.darknet import listed_in
from darkcl.evaluation.anchors import choose_anchors
from darkcl.formats.data import read_data, read_names
from darkcl.frontends.darknet.builder import MOST_CHANNELS
from darkcl.model import LONGEST_SIDE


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
    options = read_data(data)
    pictures, problems = listed_in(options, "train"), Problems(f"darkcl check {data}")
    is_counted = "classes" in options or "names" not in options
    classes = options.integer("classes", most=MOST_CHANNELS) if is_counted else len(read_names(options.path("names")))
    print(f"\n num_of_clusters = {num_of_clusters}, width = {width}, height = {height} ")
    print(f" read labels from {len(pictures.samples)} images ", flush=True)
    with progress_callback("Labels") as on_progress:
        anchors = choose_anchors(pictures, classes, num_of_clusters, (width, height), problems.report, on_progress)
    print(f"\n{anchors.counters}\n\n avg IoU = {anchors.mean_iou * 100:2.2f} % \n")
    print(f"Saving anchors to the file: anchors.txt \nanchors = {anchors.pairs}", flush=True)
    anchors.save()
    problems.finish()
