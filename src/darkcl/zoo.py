"""Models by name: our own `starter`, and well-known detectors of COCO's classes, fetched from their publishers."""

import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from darkcl.device.cache import cache_folder
from darkcl.errors import FormatError
from darkcl.formats.files import StrPath, file_errors, replacing
from darkcl.formats.options import suggestion

if TYPE_CHECKING:
    from rich.progress import Progress

STARTER = "starter"
_SHIPPED = Path(__file__).parent / STARTER

# The COCO Consortium's categories, as Darknet orders and spells them.
COCO_NAMES = (  # noqa: SIM905
    "person,bicycle,car,motorbike,aeroplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,"
    "cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,sofa,"
    "pottedplant,bed,diningtable,toilet,tvmonitor,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,"
    "refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
).split(",")


@dataclass(frozen=True)
class Published:
    """Where a model's cfg or weights file is published. docs/models.md says where each checksum comes from."""

    folders: tuple[str, ...]  # Addresses to try, in order.
    checksum: str

    def matches(self, file: BinaryIO) -> bool:
        algorithm, _, digest = self.checksum.partition(":")
        file.seek(0)
        return hashlib.file_digest(cast(io.BufferedReader, file), algorithm).hexdigest() == digest


_CFGS = ("https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg",)
_ALEXEYAB = ("https://github.com/AlexeyAB/darknet/releases/download/yolov4",)
_PJREDDIE = ("https://data.pjreddie.com/files", "https://pjreddie.com/media/files")
_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70"
    "/ModelZoo/yolo-fastest-1.1_coco",
)

MODELS: dict[str, tuple[Published, Published]] = {  # The cfg, then the weights.
    "yolo-fastest-1.1": (
        Published(_FASTEST, "sha256:f6df5775c1e862998cf69046eba9265be3ae84dfe8b2caab7529823f0795bf70"),
        Published(_FASTEST, "sha256:1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890"),
    ),
    "yolo-fastest-1.1-xl": (
        Published(_FASTEST, "sha256:c458427acc4fbeabceff4528ef7b65b066c0308ce599460f8ba299eba63abad3"),
        Published(_FASTEST, "sha256:fac5fb41786c1f38f04972a658443b189f48720d7d117f9a044100e98a35b0c5"),
    ),
    "yolov3": (
        Published(_CFGS, "sha256:370c7b08d2350fd105a79af9b106c02217d659cd2a5c1e8319a65fa4ced610fa"),
        Published(_PJREDDIE, "sha1:520878f12e97cf820529daea502acca380f1cb8e"),
    ),
    "yolov3-tiny": (
        Published(_CFGS, "sha256:84eb7a675ef87c906019ff5a6e0effe275d175adb75100dcb47f0727917dc2c7"),
        Published(_PJREDDIE, "sha256:dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c"),
    ),
    "yolov4": (
        Published(_CFGS, "sha256:a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"),
        Published(_ALEXEYAB, "sha1:0143deb6c46fcc7f74dd35bf3c14edc3784e99ee"),
    ),
    "yolov4-tiny": (
        Published(_CFGS, "sha256:f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e"),
        Published(_ALEXEYAB, "sha1:451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb"),
    ),
}


def resolved(
    cfg: StrPath, weights: StrPath | None, names: StrPath | Sequence[str] | None
) -> tuple[StrPath, StrPath | None, StrPath | Sequence[str] | None]:
    """The arguments of `load`. If `cfg` is a model's name, its files stand in for whatever was not given."""
    if not isinstance(cfg, str) or not is_name(cfg):
        return cfg, weights, names
    own_names = _SHIPPED / "starter.names" if cfg == STARTER else COCO_NAMES
    return fetch_cfg(cfg), fetch_weights(cfg) if weights is None else weights, own_names if names is None else names


def is_name(word: str) -> bool:
    """Whether `word` names a model, and no file. A bare word that names neither is an error."""
    if os.path.isfile(word):  # noqa: PTH113 (this one never raises)
        return False
    known = [STARTER, *MODELS]
    if word not in known and word.replace("-", "").isalnum() and not os.path.exists(word):  # noqa: PTH110
        raise FormatError(
            f"cannot read the cfg file {word}: there is no such file, and no model of that name"
            f"{suggestion(word, known)}\nThe models are {', '.join(known)}."
        )
    return word in known


def picture(word: str) -> str:
    """`sample` is the picture that comes with `starter`, unless a file or folder has that name."""
    return str(_SHIPPED / "sample.jpg") if word == "sample" and not os.path.exists(word) else word  # noqa: PTH110


def fetch_cfg(name: str) -> Path:
    return _SHIPPED / "starter.cfg" if name == STARTER else _fetch(f"{name}.cfg", MODELS[name][0])


def fetch_weights(name: str) -> Path:
    return _SHIPPED / "starter.weights" if name == STARTER else _fetch(f"{name}.weights", MODELS[name][1])


def _fetch(file: str, published: Published) -> Path:
    path, failures = cache_folder().absolute() / "models" / file, []
    with suppress(OSError), path.open("rb") as cached:
        if published.matches(cached):
            return path
    for url in (f"{folder}/{file}" for folder in published.folders):
        try:
            with file_errors("create", path.parent):
                path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as output:
                _download(url, output, file)
                if not published.matches(output):
                    raise FormatError("what came is not the published file")
            return path
        except FormatError as error:
            failures.append(f"{url}: {error}")
    stale = " The file that is there now is not the published one." if os.path.exists(path) else ""  # noqa: PTH110
    advice = f"Download it some other way, and save it as {path} ({published.checksum}).{stale}"
    raise FormatError("\n".join([f"cannot download {file}", *failures, advice]))


def _download(url: str, output: BinaryIO, title: str) -> None:
    import pooch  # type: ignore[import-untyped]
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = title, BarColumn(), DownloadColumn(), TimeRemainingColumn()
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    try:
        pooch.HTTPDownloader(progressbar=_Bar(bars), chunk_size=1 << 16)(url, output, None)
    except OSError as error:
        if (response := getattr(error, "response", None)) is not None:
            raise FormatError(f"the server answered {response.status_code}") from None
        raise FormatError(error.strerror or "the connection failed") from None
    finally:
        if bars.live.is_started:
            bars.stop()


class _Bar:
    """A rich progress bar, with the methods of tqdm that pooch calls."""

    total = 0

    def __init__(self, bars: "Progress") -> None:
        self._bars, self._task = bars, bars.add_task("")

    def update(self, count: int) -> None:
        self._bars.start()
        self._bars.update(self._task, total=self.total or None, advance=count)

    def reset(self) -> None:
        self._bars.reset(self._task)

    def close(self) -> None:
        self._bars.stop()
