"""The pictures and videos of a bulk run."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar

from darkcl.errors import DarkclError, FormatError
from darkcl.formats.data import read_list
from darkcl.formats.files import StrPath, same_file_as
from darkcl.inference.executor import Done, Job, execute_shared, execute_stream
from darkcl.inference.predictor import Predictor
from darkcl.ranks.group import ProcessGroup
from darkcl.video.addresses import as_video, display_name, input_files
from darkcl.vision.images import Picture, picture_names_in

T = TypeVar("T")

OnProgress = Callable[[int, int | None], object]  # The sources done, from 0, and their number if it is known.
OnError = Callable[[DarkclError], object]

_WORTH_BATCHES = 64  # For fewer pictures, compiling a GPU's kernels for a batch may cost more than it saves.


@dataclass(frozen=True)
class Video:
    address: str | int  # A path, a URL or a camera's number.

    def __str__(self) -> str:
        return display_name(self.address)


@dataclass
class Sources:
    """Either `items`, which are known in advance, or a `stream` of pictures' paths that arrive over time."""

    items: list[str | Video] = field(default_factory=list)
    stream: Iterator[str] | None = None
    lists: list[StrPath] = field(default_factory=list)  # The files that named them.
    batched: bool = False  # Whether a GPU runs several pictures at once.

    @property
    def total(self) -> int | None:
        return None if self.stream else len(self.items)

    @property
    def has_video(self) -> bool:
        return any(isinstance(each, Video) for each in self.items)

    def read_stream(self) -> None:
        """Wait for the stream's end, and have all its paths in `items`."""
        self.items += self.stream or ()
        self.stream = None

    def paths(self) -> Iterator[StrPath]:
        """Every local file that is known to be read."""
        yield from self.lists
        for each in self.items:
            yield from input_files(each.address) if isinstance(each, Video) else [each]


def find_sources(words: Sequence[str], skip: str | None = None) -> Sources:
    """Pictures, folders of pictures, videos, cameras and streams, or one .txt file that lists pictures and videos.

    A folder's pictures do not include `skip`, which an earlier run may have written there.
    """
    # Among other words, a .txt file is more likely a label file that a wildcard caught.
    if len(words) == 1 and words[0].lower().endswith(".txt") and not os.path.isdir(words[0]):  # noqa: PTH112
        listed = (str(path) for _, path in read_list(words[0]))
        sources = Sources([Video(name) if as_video(name) == name else name for name in listed], lists=[words[0]])
        if not sources.items:
            raise FormatError(f"{words[0]} lists no pictures")
    else:
        sources = Sources([source for word in words for source in _expand(word, skip)])
    sources.batched = len(sources.items) >= _WORTH_BATCHES
    return sources


def _expand(word: str, skip: str | None) -> Sequence[str | Video]:
    if not os.path.isdir(word):  # noqa: PTH112 (this one never raises)
        return [word if (address := as_video(word)) is None else Video(address)]
    prefix = str(Path(word, "_"))[:-1]  # Spelled as `Path(word, name)` would be, which is slow for each name.
    if found := list(filterfalse(same_file_as(skip), (prefix + name for name in picture_names_in(Path(word))))):
        return found
    raise FormatError(f"there are no pictures in the folder {word}")


def run_pictures(
    net: Predictor,
    make_job: Callable[..., Job[T]],
    pictures: Sequence[str] | Iterator[str],
    batched: bool,
    process_group: ProcessGroup,
) -> Iterator[Done[Picture, T]]:
    """Each picture's result, in order. All ranks call this. Rank 0 supplies the pictures and gets the results."""
    job = make_job(batch=process_group.broadcast(lambda: net.batch_size() if batched else 1))
    if isinstance(pictures, Iterator):
        return execute_stream(job, pictures)
    return execute_shared(job, process_group.broadcast(lambda: pictures), process_group)
