"""ONNX Runtime's exceptions. Each is also the darkcl error of its kind."""

from collections.abc import Iterator
from contextlib import contextmanager

from darkcl.errors import DarkclError, DeviceError, FormatError, UsageError
from darkcl.frontends.onnx.reader import UnsupportedError


class Fail(DarkclError):
    pass


class InvalidArgument(UsageError):
    pass


class NoSuchFile(FormatError):
    pass


class InvalidProtobuf(FormatError):
    pass


class InvalidGraph(FormatError):
    pass


class NotImplemented(UnsupportedError):
    pass


class RuntimeException(DeviceError):
    pass


class EPFail(DeviceError):
    pass


@contextmanager
def translated_errors(bad_format: type[DarkclError]) -> Iterator[None]:
    try:
        yield
    except DarkclError as error:
        kinds: dict[type[DarkclError], type[DarkclError]]
        kinds = {UnsupportedError: NotImplemented, FormatError: bad_format, UsageError: InvalidArgument}
        raise next((new for old, new in kinds.items() if isinstance(error, old)), RuntimeException)(
            *error.args
        ) from None
