"""Take the user's folders and secrets out of a report that they will publish."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from darkcl.device.cache import cache_folder

_PREFIXES = ("DARKCL_", "OCL_ICD_", "POCL_", "RUSTICL_")
_SECRETS = ("DARKCL_KEY",)
_SYSTEM_FOLDERS = re.compile(r"/|/tmp|/(etc|usr|lib\w*)(/.*)?|[a-z]:\\(windows(\\.*)?)?", re.IGNORECASE)


def settings() -> dict[str, str]:
    """The environment variables that darkcl and the drivers read. A secret's value is left out."""
    own = {name: value for name, value in sorted(os.environ.items()) if name.startswith(_PREFIXES)}
    return {name: "<hidden>" if name in _SECRETS else value for name, value in own.items()}


def without_personal_paths(report: Any) -> Any:
    """A copy in which each of the user's folders is a label, such as <cache>. Build logs and errors name them too."""
    labels = _labels()
    folders = sorted(labels, key=len, reverse=True)
    pattern = re.compile("|".join(rf"({_any_spelling(each)})(?![\w-])" for each in folders), re.IGNORECASE)

    def redact(value: Any) -> Any:
        if isinstance(value, str):
            return pattern.sub(lambda match: labels[folders[(match.lastindex or 1) - 1]], value)
        if isinstance(value, Mapping):
            return {key: redact(each) for key, each in value.items()}
        return list(map(redact, value)) if isinstance(value, list | tuple) else value

    return redact(report)


def _any_spelling(folder: str) -> str:
    """A log may use either slash, double a backslash, and drop or garble what is not ASCII."""
    pattern = r"[\\/]+".join(map(re.escape, re.split(r"[\\/]+", folder)))
    return re.sub(r"[^\x00-\x7f]+", lambda _: r"[^\\/\s]*", pattern)


def _labels() -> dict[str, str]:
    folders = [
        *((each, "<python>") for each in (*sys.path, sys.prefix, sys.base_prefix)),
        (tempfile.gettempdir(), "<temporary>"),
        (str(cache_folder()), "<cache>"),
        *((each, f"<{name}>") for name, value in settings().items() for each in value.split(os.pathsep)),
        (os.path.expanduser("~"), "~"),  # noqa: PTH111 (it never raises)
    ]
    return {
        spelling: label
        for folder, label in folders
        if re.search(r"[\\/]", folder)
        for spelling in (folder.rstrip("/\\") or folder, str(Path(folder).absolute()), os.path.realpath(folder))
        if not _SYSTEM_FOLDERS.fullmatch(spelling)
    }
