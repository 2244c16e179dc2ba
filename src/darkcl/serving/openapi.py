"""The OpenAPI description of the HTTP routes."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from darkcl.serving import limits
from darkcl.serving.parameters import PARAMETERS
from darkcl.serving.scheduler import Options

Schema = dict[str, Any]

# Camera programs ask these of CodeProject.AI, to see whether it is running.
PING_PATHS = ("/v1/status/ping", "/v1/server/status/ping", "/v1/status/updateavailable")

_TEXT, _WHOLE, _NUMBER, _FLAG = ({"type": kind} for kind in ("string", "integer", "number", "boolean"))
_FILE = {"type": "string", "format": "binary"}
_PICTURES: Schema = {"image/jpeg": {"schema": _FILE}, "image/png": {"schema": _FILE}}
_REFUSALS = {
    "400": "The picture, or a parameter, cannot be read.",
    "401": "The key is missing or wrong.",
    "404": "There is no such model, or it has no such class.",
    "408": f"The request took more than {limits.REQUEST_SECONDS:.0f} seconds to arrive.",
    "413": f"It is over {limits.BODY_BYTES // limits.MIB} MiB, {limits.PIXELS} pixels or {limits.TILES} tiles.",
    "503": "The queue is full, or the device has failed.",
}


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _response(about: str, schema: Schema, kind: str = "application/json") -> Schema:
    return {"description": about, "content": {kind: {"schema": schema}}}


def _form(**optional: Schema) -> Schema:
    schema = _object(image=_FILE | {"contentMediaType": "image/jpeg"}, **optional) | {"required": ["image"]}
    return {"multipart/form-data": {"schema": schema, "encoding": {"image": {"contentType": ", ".join(_PICTURES)}}}}


def describe(models: Sequence[str], has_key: bool) -> Schema:
    def operation(summary: str, answer: Schema, kind: str = "application/json", **more: Any) -> Schema:
        error = _object(success=_FLAG, error=_TEXT)
        responses = {"200": _response("Success.", answer, kind)}
        responses |= {status: _response(about, error) for status, about in _REFUSALS.items()}
        return {"summary": summary, "responses": responses, **more}

    model = {"type": "string", "enum": list(models)}
    query = [{"name": "model", "in": "query", "description": "The default is the first.", "schema": model}]
    for name, each in PARAMETERS.items():
        default = Options._field_defaults[name]
        schema = each.schema if default is None or name == "tile" else each.schema | {"default": default}
        query.append({"name": name, "in": "query", "description": each.about, "schema": schema})
    sides = dict.fromkeys(["left", "top", "right", "bottom"], _NUMBER)
    detection = _object(class_id=_WHOLE, name=_TEXT, confidence=_NUMBER, **sides)
    points, mask = _list(_list(_NUMBER)), _object(size=_list(_WHOLE), counts=_list(_WHOLE))
    detection["properties"] |= {"mask": mask, "keypoints": points, "corners": points}  # Only where the model has them.
    detections = _list(detection)
    corners = dict.fromkeys(["x_min", "y_min", "x_max", "y_max"], _WHOLE)
    predictions = _object(success=_FLAG, predictions=_list(_object(label=_TEXT, confidence=_NUMBER, **corners)))
    deepstack_form = _form(min_confidence={"type": "number", "minimum": 0, "maximum": 1}, api_key=_TEXT)
    deepstack: Schema = {"requestBody": {"required": True, "content": deepstack_form}}
    custom_list = operation("The models' names, as CodeProject.AI lists them.", _object(models=_list(_TEXT)))
    ping = operation("/health, as CodeProject.AI's clients ask for it.", _object(success=_FLAG), security=[])
    paths = {
        "/v1/detect": {
            "post": operation(
                "Detect objects. The body is a picture, or a form with the file `image`.",
                _object(model=_TEXT, width=_WHOLE, height=_WHOLE, detections=detections),
                parameters=query,
                requestBody={"required": True, "content": _PICTURES | _form()},
            )
        },
        "/v1/models": {
            "get": operation(
                "The models that are served.",
                _object(models=_list(_object(name=_TEXT, width=_WHOLE, height=_WHOLE, classes=_list(_TEXT)))),
            )
        },
        "/v1/vision/detection": {"post": operation("DeepStack's route, on the first model.", predictions, **deepstack)},
        "/v1/vision/custom/list": {"get": custom_list, "post": custom_list},
        "/v1/vision/custom/{name}": {
            "post": operation(
                "DeepStack's route, on a named model.",
                predictions,
                parameters=[{"name": "name", "in": "path", "required": True, "schema": model}],
                **deepstack,
            )
        },
        "/health": {"get": operation("Whether the device works. It needs no key.", _object(status=_TEXT), security=[])},
        **{path: {"get": ping} for path in PING_PATHS},
        "/metrics": {"get": operation("Metrics for Prometheus.", _TEXT, "text/plain")},
    }
    schemes = {
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}],
    }
    info = {"title": "darkcl", "version": version("darkcl")}
    return {"openapi": "3.1.0", "info": info, "paths": paths, **(schemes if has_key else {})}
