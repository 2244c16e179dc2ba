"""The HTTP routes: our own, and those of DeepStack and CodeProject.AI."""

import asyncio
import hmac
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from darkcl.errors import DarkclError, DeviceError
from darkcl.formats.text import excerpt
from darkcl.serving import limits, openapi
from darkcl.serving.limits import Refusal
from darkcl.serving.metrics import Metrics
from darkcl.serving.parameters import parse_parameters
from darkcl.serving.scheduler import Options, Scheduler, ServedModel
from darkcl.serving.uploads import Upload, UploadReader
from darkcl.vision.results import Detections

Handler = Callable[[Request, Upload], Awaitable[Response]]

_DEEPSTACK_CONFIDENCE = "0.45"
_FARTHEST = 1e6  # JSON has no infinity, so a box's sides are kept within this many picture sizes.


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False).encode()  # ASCII, since a name need not be valid Unicode.


def status_of(error: DarkclError) -> int:
    return error.status if isinstance(error, Refusal) else 503 if isinstance(error, DeviceError) else 400


def _refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    usual = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return _Json({"success": False, "error": message}, status, headers or usual)


class Routes:
    def __init__(
        self, models: Mapping[str, ServedModel], scheduler: Scheduler, metrics: Metrics, key: str | None
    ) -> None:
        self._models, self._scheduler, self._metrics, self._key = models, scheduler, metrics, key
        self._uploads = UploadReader()

    def application(self) -> Starlette:
        page = files(__package__).joinpath("page.html").read_bytes()
        description = openapi.describe(list(self._models), bool(self._key))

        async def fixed(request: Request) -> Response:
            return HTMLResponse(page) if request.url.path == "/" else _Json(description)

        async def no_route(request: Request, error: Exception) -> Response:
            assert isinstance(error, HTTPException)
            return _refusal(error.status_code, f"{error.detail}; /openapi.json lists the routes", error.headers)

        routes = [
            Route("/v1/detect", self._guarded("detect", self._detect), methods=["POST"]),
            Route("/v1/vision/detection", self._guarded("deepstack", self._deepstack), methods=["POST"]),
            Route("/v1/vision/custom/list", self._guarded("other", self._names), methods=["GET", "POST"]),
            Route("/v1/vision/custom/{name}", self._guarded("deepstack", self._deepstack), methods=["POST"]),
            Route("/v1/models", self._guarded("other", self._describe_models)),
            Route("/metrics", self._guarded("other", self._report)),
            Route("/health", self._health),
            *(Route(path, self._ping) for path in openapi.PING_PATHS),
            Route("/openapi.json", fixed),
            Route("/", fixed),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: no_route})

    def _guarded(self, api: str, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        """Reads the upload, checks the key, turns an error into its reply, and counts the request."""

        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            try:
                if api != "other":
                    self._scheduler.require_room(_client(request))  # At once, before the picture is read.
                async with self._uploads.read(request) as upload:
                    self._require_key(request, upload)
                    response = await handler(request, upload)
            except DarkclError as error:
                response = _refusal(status_of(error), str(error))
            self._metrics.count(api, response.status_code, time.perf_counter() - start)
            return response

        return endpoint

    def _require_key(self, request: Request, upload: Upload) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.encode("latin-1") if scheme.lower() == "bearer" else upload.fields.get("api_key", "").encode()
        if self._key and not hmac.compare_digest(given, self._key.encode()):
            raise Refusal(401, "the key is missing or wrong; send it as `Authorization: Bearer KEY`, or as api_key")

    def _model(self, name: str | None) -> ServedModel:
        if name is None:
            return next(iter(self._models.values()))
        if name not in self._models:
            raise Refusal(404, f"there is no model {excerpt(name)}; the models are {', '.join(self._models)}")
        return self._models[name]

    async def _found(self, request: Request, model: ServedModel, options: Options, upload: Upload) -> Detections:
        if not upload.picture:
            raise Refusal(400, "there is no picture; send it as the form's file `image`, or as the whole body")
        submit = partial(self._scheduler.submit, _client(request), model, options, upload.picture)
        # Pillow can take seconds to look for a header in a large damaged file, and the other clients must not wait.
        answer = await asyncio.to_thread(submit) if len(upload.picture) > limits.MIB else submit()
        found = await asyncio.wrap_future(answer)
        if (abs(found.relative) <= _FARTHEST).all():
            return found
        return replace(found, relative=np.nan_to_num(found.relative).clip(-_FARTHEST, _FARTHEST))

    async def _detect(self, request: Request, upload: Upload) -> Response:
        fields = [(name, value) for name, value in upload.fields.items() if name in ("model", *Options._fields)]
        name, options = parse_parameters([*request.query_params.multi_items(), *fields])
        found = await self._found(request, model := self._model(name), options, upload)
        width, height = found.image_size
        return _Json({"model": model.name, "width": width, "height": height, "detections": found.to_records()})

    async def _deepstack(self, request: Request, upload: Upload) -> Response:
        model, start = self._model(request.path_params.get("name")), time.perf_counter()
        found = await self._found(request, model, Options(_min_confidence(upload)), upload)
        corners = found.xyxy.clip(0, found.image_size * 2).round().astype(int).tolist()
        predictions = [
            {"label": name, "confidence": confidence, "x_min": left, "y_min": top, "x_max": right, "y_max": bottom}
            for name, confidence, (left, top, right, bottom) in zip(
                found.names, found.confidence.tolist(), corners, strict=True
            )
        ]
        times = dict.fromkeys(["duration", "inferenceMs", "processMs"], round((time.perf_counter() - start) * 1e3))
        return _Json({"success": True, "predictions": predictions, "count": len(predictions), **times})

    async def _names(self, request: Request, upload: Upload) -> Response:
        return _Json({"success": True, "models": list(self._models)})

    async def _describe_models(self, request: Request, upload: Upload) -> Response:
        def facts(name: str, model: ServedModel) -> dict[str, Any]:
            shape, names = model.predictor.shape, model.predictor.names
            return {"name": name, "width": shape.w, "height": shape.h, "classes": list(names)}

        return _Json({"models": [facts(*each) for each in self._models.items()]})

    async def _report(self, request: Request, upload: Upload) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _health(self, request: Request) -> Response:
        return _refusal(503, "the device has failed") if self._scheduler.failure else _Json({"status": "ok"})

    async def _ping(self, request: Request) -> Response:
        if self._scheduler.failure:
            return await self._health(request)
        return _Json({"success": True, "updateAvailable": False})


def _client(request: Request) -> str:
    """A computer counts as one client, however many connections it opens."""
    return request.client.host if request.client else ""


def _min_confidence(upload: Upload) -> float:
    """Programs on Windows may write it with a decimal comma."""
    text = upload.fields.get("min_confidence") or _DEEPSTACK_CONFIDENCE
    try:
        if 0 <= (value := float(text.replace(",", "."))) <= 1:
            return max(value, limits.LOWEST_THRESHOLD)
    except ValueError:
        pass
    raise Refusal(400, f"min_confidence must be a number from 0 to 1, not {excerpt(text)}")
