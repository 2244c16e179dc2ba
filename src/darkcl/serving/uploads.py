"""Read a request's picture and form fields, within the limits."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from starlette.datastructures import QueryParams, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from darkcl.serving import limits
from darkcl.serving.limits import MIB, Refusal

_MOST_FIELDS = 32


class Upload(NamedTuple):
    picture: bytes  # Empty if there is none.
    fields: dict[str, str]


class _FormParser(MultiPartParser):
    spool_max_size = limits.BODY_BYTES  # Nothing that a client sends is written to disk.


class UploadReader:
    def __init__(self) -> None:
        self._bytes_held = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Upload]:
        """A form's only file, or its `image`, or else the whole body. It counts as held until the block ends."""
        size = 0

        async def chunks() -> AsyncGenerator[bytes, None]:
            nonlocal size
            _require_small(int(request.headers.get("content-length", 0)))
            async for chunk in request.stream():
                size += len(chunk)
                self._bytes_held += len(chunk)
                _require_small(size)
                if self._bytes_held > limits.BYTES_IN_FLIGHT:
                    raise Refusal(503, f"the server is busy: it holds {limits.BYTES_IN_FLIGHT // MIB} MiB of uploads")
                yield chunk

        try:
            yield await _parse(request, chunks())
        finally:
            self._bytes_held -= size


def _require_small(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise Refusal(413, f"the request is larger than {limits.BODY_BYTES // MIB} MiB, which is the limit")


async def _parse(request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
    kind = request.headers.get("content-type", "").lower()
    try:
        if not kind.startswith("multipart/form-data"):
            body = b"".join([chunk async for chunk in chunks])
            # curl gives this type to any body, so a picture may have it too.
            is_form = kind.startswith("application/x-www-form-urlencoded") and len(body) < 4096 and body.isascii()
            return Upload(b"", dict(QueryParams(body))) if is_form else Upload(body, {})
        form = await _FormParser(request.headers, chunks, max_files=_MOST_FIELDS, max_fields=_MOST_FIELDS).parse()
    except MultiPartException as error:
        raise Refusal(400, f"the form cannot be read: {error.message}") from None
    except ClientDisconnect:
        raise Refusal(400, "the upload was cut short") from None
    files = {name: value for name, value in form.items() if isinstance(value, UploadFile)}
    image = files.popitem()[1] if len(files) == 1 else files.get("image")
    picture = await image.read() if image else b""
    await form.close()
    return Upload(picture, {name: value for name, value in form.items() if isinstance(value, str)})
