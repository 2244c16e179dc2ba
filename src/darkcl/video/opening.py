"""Open a file, URL or camera with PyAV, using the options that each kind needs."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import av
from av.container import InputContainer

from darkcl.formats.files import StrPath
from darkcl.video.addresses import camera_number, local_path

TIMEOUT_SECONDS = 15  # To open a stream, and for each read from it.

# Before version 19, PyAV refused a title that is not UTF-8 unless it was told otherwise.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def opener_for(source: StrPath | int) -> Callable[[], InputContainer]:
    """A function that opens the source, and that can be called again to reconnect."""
    if (camera := camera_number(source)) is not None:
        address, device_format, options = _camera(camera)
        return lambda: av.open(address, "r", device_format, options)
    assert not isinstance(source, int)
    if (path := local_path(source)) is not None:
        # Without the prefix, FFmpeg takes what stands before a colon for a protocol.
        return lambda: av.open(f"file:{path}", "r", **_ANY_METADATA)
    return partial(_open_rtsp if str(source).startswith("rtsp:") else _open_url, str(source))


def _camera(number: int) -> tuple[str, str, dict[str, str]]:
    """The camera's address, FFmpeg's format for this system's cameras, and that format's options."""
    system: str = sys.platform
    if system == "darwin":
        return str(number), "avfoundation", {"framerate": "30"}  # Most cameras refuse the default, 29.97.
    if system != "win32":
        return f"/dev/video{number}", "v4l2", {}
    devices = []
    with suppress(av.error.OSError):  # DirectShow's list fails if it would be empty.
        devices = av.enumerate_input_devices("dshow")
    cameras = [device for device in devices if "video" in device.media_types]
    if not 0 <= number < len(cameras):
        known = ", ".join(f"{index} ({camera.description})" for index, camera in enumerate(cameras))
        raise ValueError(f"this computer's cameras are {known}" if cameras else "this computer has no camera")
    # Two cameras of one model share a description, but each has its own name.
    return f"video={cameras[number].name}", "dshow", {}


def _open_url(url: str, **options: str) -> InputContainer:
    container: InputContainer = av.open(url, "r", options=options, timeout=TIMEOUT_SECONDS, **_ANY_METADATA)
    return container


def _open_rtsp(url: str) -> InputContainer:
    """TCP is tried first, since UDP loses packets and does not pass through NAT."""
    try:
        return _open_url(url, rtsp_flags="prefer_tcp")
    except (av.error.ExitError, av.error.HTTPUnauthorizedError):
        raise  # UDP would not help, and cameras lock an account after a few wrong passwords.
    except av.FFmpegError:
        # FFmpeg falls back to UDP by itself only on status 461, and servers refuse TCP in other ways too.
        return _open_url(url, rtsp_transport="udp+udp_multicast")


def reason_for(error: Exception) -> str:
    """Why PyAV failed, for a message. The error's own text is not used, since it holds the URL with its password."""
    if isinstance(error, av.error.InvalidDataError):
        return "it is not in a known format, or it is damaged or cut short"
    if isinstance(error, av.error.ExitError | av.error.BlockingIOError):
        return f"nothing came for {TIMEOUT_SECONDS} seconds"
    return str(error.strerror) if isinstance(error, av.FFmpegError) else str(error)
