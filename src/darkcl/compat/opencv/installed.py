"""The user's own OpenCV, which gets whatever darkcl does not do itself."""

from importlib import import_module
from typing import Any

from darkcl.errors import UsageError


class NoOpenCVError(UsageError, AttributeError):
    """It is an AttributeError so that `hasattr` works on `darkcl.cv2` and `darkcl.dnn`."""


def opencv(needed_by: str) -> Any:
    """The cv2 module. `needed_by` begins the error's message."""
    try:
        return import_module("cv2")
    except ImportError as error:
        advice = "Install it with: pip install 'opencv-python'"
        raise NoOpenCVError(f"{needed_by} needs the package cv2 ({error}). {advice}") from None


def is_opencvs(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "cv2"


class SharedWithOpenCV(type):
    """The metaclass of a class that OpenCV has too.

    Calling the class makes OpenCV's object if its `needs_opencv` says so for the arguments, and `isinstance` accepts
    the objects of both. A user's subclass is an ordinary class.
    """

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if _is_darkcls(cls) and cls.needs_opencv(*args, **kwargs):  # type: ignore[attr-defined]
            theirs = getattr(opencv(f"A dnn.{cls.__name__} of anything but a Darknet or ONNX model").dnn, cls.__name__)
            return theirs(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        if _is_darkcls(cls) and is_opencvs(instance):
            return isinstance(instance, getattr(import_module("cv2").dnn, cls.__name__))
        return super().__instancecheck__(instance)


def _is_darkcls(cls: type) -> bool:
    return cls.__module__.startswith("darkcl.")
