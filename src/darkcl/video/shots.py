"""One picture of a video, on its way from the source."""

from typing import TYPE_CHECKING, NamedTuple

from darkcl.vision.images import Pixels

if TYPE_CHECKING:
    from av import VideoFrame


class Shot(NamedTuple):
    time: float | None  # Seconds from the first.
    pixels: Pixels  # RGB, and upright.
    stored: "VideoFrame | None" = None  # As it was decoded, if that is upright too.
