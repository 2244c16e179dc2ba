"""Our own networks, which are made to learn fast from scratch.

They are shallow residual networks of 3x3 convolutions. Such layers move little memory for their arithmetic, so they
train efficiently on any device. The networks use only layers that AlexeyAB's Darknet and OpenCV 4 both read.
"""

from dataclasses import dataclass

from darkcl.training.auto.cfg_text import Section

STRIDE = 32  # A detector's width and height are multiples of this.
ANCHORS_PER_HEAD = 3
HEADS = 3  # At strides 32, 16 and 8.

_LEAST_LAST_MAP = 4  # A classifier's last feature map is at least this wide.


@dataclass(frozen=True)
class Architecture:
    widths: tuple[int, int, int, int, int]  # The channels at strides 2, 4, 8, 16 and 32.
    depths: tuple[int, int, int, int, int]  # How many residual convolutions follow the one that halves the size.


ARCHITECTURES = {
    "nano": Architecture((8, 16, 32, 64, 96), (0, 0, 1, 1, 1)),  # For a Raspberry Pi.
    "small": Architecture((16, 32, 64, 96, 128), (0, 0, 1, 2, 2)),  # For a CPU.
    "medium": Architecture((32, 64, 128, 192, 256), (0, 1, 3, 4, 3)),  # For a GPU.
}


class _Layers(list[Section]):
    def add(self, name: str, **keys: object) -> int:
        """Returns the new layer's index."""
        self.append(Section(name, keys))
        return len(self) - 1

    def conv(self, filters: int, size: int = 3, stride: int = 1) -> int:
        keys = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        return self.add("convolutional", batch_normalize=1, **keys, activation="leaky")

    def output(self, filters: int) -> None:
        self.add("convolutional", filters=filters, size=1, stride=1, pad=1, activation="linear")

    def backbone(self, architecture: Architecture, halvings: int) -> list[int]:
        """The last layer of each stage. Only the last `halvings` stages halve the size."""
        ends = []
        for stage, (width, depth) in enumerate(zip(architecture.widths, architecture.depths, strict=True)):
            self.conv(width, stride=2 if stage >= len(architecture.widths) - halvings else 1)
            for _ in range(depth):
                self.conv(width)
                self.add("shortcut", **{"from": -2}, activation="linear")
            ends.append(len(self) - 1)
        return ends


def detector(architecture: Architecture, classes: int) -> list[Section]:
    """Its layers. The anchors are yet to be set."""
    layers = _Layers()
    ends = layers.backbone(architecture, halvings=5)
    # Pooling lets each cell see an object that fills the picture.
    layers.add("maxpool", size=5, stride=1)
    layers.add("maxpool", size=5, stride=1)
    layers.add("route", layers="-1,-2,-3")
    for head in range(HEADS):
        width = architecture.widths[-1 - head]
        if head:
            layers.add("route", layers=-3)
            layers.conv(width, size=1)
            layers.add("upsample", stride=2)
            layers.add("route", layers=f"-1,{ends[-1 - head]}")
        layers.conv(width, size=1)
        layers.conv(width)
        layers.output(ANCHORS_PER_HEAD * (5 + classes))
        first = ANCHORS_PER_HEAD * (HEADS - 1 - head)
        mask = ",".join(str(first + each) for each in range(ANCHORS_PER_HEAD))
        layers.add("yolo", mask=mask, num=HEADS * ANCHORS_PER_HEAD, classes=classes, scale_x_y=2)
    return layers


def classifier(architecture: Architecture, classes: int, side: int) -> list[Section]:
    """Its layers, for square pictures of this size."""
    layers = _Layers()
    layers.backbone(architecture, halvings=min(5, max(2, (side // _LEAST_LAST_MAP).bit_length() - 1)))
    layers.conv(2 * architecture.widths[-1], size=1)
    layers.add("avgpool")
    layers.output(classes)
    layers.add("softmax")
    return layers
