"""One frame of a video, before and after detection."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections

if TYPE_CHECKING:
    from av import VideoFrame


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a video, with what is in it."""

    index: int
    """Its position in the source, from 0. Gaps show what a live source dropped."""
    time: float | None
    """Seconds from the first frame. Pictures from an iterable have none."""
    pixels: Pixels
    """(height, width, 3): RGB, and upright."""
    found: Detections


class DecodedFrame(NamedTuple):
    time: float | None  # Seconds from the first frame.
    pixels: Pixels  # RGB, and upright.
    original: "VideoFrame | None" = None  # The decoder's own frame, usually YUV. None if it had to be turned.
