"""What the server accepts from clients. docs/serving.md states each of these."""

from darkcl.errors import DarkclError

MIB = 1 << 20

BODY_BYTES = 32 * MIB
BYTES_IN_FLIGHT = 512 * MIB  # Of all requests that are arriving or waiting.
PIXELS = 1 << 26
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")  # Some of Pillow's others start programs.
REQUEST_SECONDS = 20.0  # From a request's first byte to its last.
WAITING_REQUESTS = 128  # Beyond this, only a client with none waiting may add one.
CONNECTIONS = 512
LOWEST_THRESHOLD = 0.001  # Below it, every box of the network is an answer.
SMALLEST_TILE = 128
TILES = 1024  # Of one picture. Every other request waits while they run.
MODEL_BYTES = 256 * MIB
TRANSFERRED_MODELS = 4


class Refusal(DarkclError):
    """A request that is not run, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
