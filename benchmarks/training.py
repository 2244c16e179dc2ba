"""A training step against the same net in PyTorch, at the same precision, and pictures a second with loading.

    python benchmarks/training.py yolov4-tiny.cfg [--batch 64] [--fp16] [--data bccd.data] [--kernels]

PyTorch is given less to do: its heads get fixed deltas in place of a loss, its input is already channels-last, and
nothing scales its loss or reads it back. It runs eagerly, with cuDNN's benchmark mode and its fused SGD, without TF32.
"""

import argparse
import gc
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import darkcl
from darkcl.device.device import open_device
from darkcl.formats.data import read_data
from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.precision import Precision
from darkcl.training.initialization import initial_weights
from darkcl.training.trainer import Trainer

_ACTIVATIONS = {"linear": torch.nn.Identity(), "leaky": torch.nn.LeakyReLU(0.1, True), "mish": torch.nn.Mish()}


class TorchNet(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.layers, self.blocks = model.native.layers, torch.nn.ModuleDict()
        for index, layer in enumerate(self.layers):
            if layer.filters:
                (filters, size, _, channels), norm = layer.filters.shape, layer.filters.norm
                stride, groups = layer.section.integer("stride", 1), layer.section.integer("groups", 1)
                self.blocks[str(index)] = torch.nn.Sequential(
                    torch.nn.Conv2d(channels * groups, filters, size, stride, size // 2, groups=groups, bias=not norm),
                    torch.nn.BatchNorm2d(filters) if norm else torch.nn.Identity(),
                    _ACTIVATIONS[layer.section.text("activation")],
                )

    def forward(self, x):
        outputs, heads = [], []
        for index, layer in enumerate(self.layers):
            section = layer.section
            if layer.filters:
                x = self.blocks[str(index)](x)
            elif layer.type == "maxpool":
                x = F.max_pool2d(x, size := section.integer("size"), section.integer("stride"), (size - 1) // 2)
            elif layer.type == "route":
                groups, group = section.integer("groups", 1), section.integer("group_id", 0, least=0)
                parts = [outputs[source] for source in section.integers("layers")]
                parts = [part.chunk(groups, 1)[group] if groups > 1 else part for part in parts]
                x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            elif layer.type == "shortcut":
                x = x + outputs[section.integers("from")[0]]
            elif layer.type == "upsample":
                x = F.interpolate(x, scale_factor=section.integer("stride"))
            elif layer.head:
                heads.append(x)
            else:
                raise NotImplementedError(layer.type)
            outputs.append(x)
        return heads


def torch_step(model, x, half, where):
    """A function that takes one step, and the most memory that a step holds."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    net = TorchNet(model).to(where, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), 1e-6, momentum=0.9, weight_decay=5e-4, fused=True)
    x, deltas = torch.from_numpy(x).to(where, memory_format=torch.channels_last), []

    def step():
        with torch.autocast(where, torch.float16, enabled=half):
            heads = net(x)
        deltas[:] = deltas or [torch.randn_like(head) / 100 for head in heads]
        torch.autograd.backward(heads, deltas)
        optimizer.step()
        optimizer.zero_grad()
        if where == "cuda":
            torch.cuda.synchronize()

    step()
    if where == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        return step, torch.cuda.max_memory_allocated()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()
    return step, peak + x.nbytes + 2 * sum(each.nbytes for each in net.parameters())


def own_step(model, x, half):
    device, shape, rng = open_device(), model.input_shape._replace(n=len(x)), np.random.default_rng(0)
    truths, free = np.zeros((shape.n, 200, 5), np.float32), device.free_memory
    truths[:, :16, :4] = rng.uniform(0.1, (0.9, 0.9, 0.4, 0.4), (shape.n, 16, 4))
    start = DarknetModel(model.sections, WeightsFile(initial_weights(model, None, False, 0)))
    trainer = Trainer(start, device, shape, 200, Precision.FP16 if half else Precision.FP32)
    device.write(trainer.input, x)

    def step():
        trainer.begin(shape, truths)
        trainer.finish()
        assert np.isfinite(trainer.conclude()[0])
        trainer.update()
        device.finish()

    return step, free - device.free_memory, trainer.prepared(shape).plan


def print_kernels(plan):
    calls, by_kernel = [call for stage in plan.stages for call in stage.calls], Counter()
    times = iter(open_device().time(calls, 3))
    for stage in plan.stages:
        own = [(call.enqueue[1].function_name, 1e3 * next(times)) for call in stage.calls]
        for name, milliseconds in own:
            by_kernel[name] += milliseconds
        print(f"{sum(each for _, each in own):8.3f} ms  {stage.step.label}: {stage.choice.job.variant}")
    print(f"{len(calls)} launches, {by_kernel.total():.2f} ms:", *(f"{k} {v:.2f}," for k, v in by_kernel.most_common()))


def with_loading(text, data, half, steps):
    """Pictures a second through `darkcl.train`, after the pictures' first decoding."""
    options, ends = read_data(data), []
    with tempfile.TemporaryDirectory() as folder:
        cfg, own = Path(folder, "net.cfg"), Path(folder, "set.data")
        cfg.write_text(re.sub(r"(?m)^max_batches.*", f"max_batches={2 * steps + 1}", text))
        own.write_text(
            "".join(f"{key}={options.path(key).absolute()}\n" for key in ("train", "names")) + f"backup={folder}\n"
        )
        darkcl.train(
            own,
            cfg,
            precision="fp16" if half else "fp32",
            on_step=lambda step: ends.append((time.perf_counter(), step.images)),
        )
    seconds, pictures = np.subtract(ends[-2], ends[steps - 1])
    return pictures / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--data", help="A data set with the cfg's classes, to time whole iterations on.")
    parser.add_argument("--kernels", action="store_true", help="Show where darkcl's time goes.")
    arguments = parser.parse_args()
    text = re.sub(r"(?m)^batch *=.*", f"batch={arguments.batch}", arguments.cfg.read_text())
    text = re.sub(r"(?m)^subdivisions.*", "subdivisions=1", text)
    model, target = DarknetModel(parse_cfg(text.splitlines(), str(arguments.cfg))), open_device().target
    _, h, w, c = model.input_shape
    x = np.random.default_rng(0).random((arguments.batch, c, h, w), np.float32)

    ours, our_bytes, plan = own_step(model, x, arguments.fp16)
    theirs, their_bytes = torch_step(model, x, arguments.fp16, "cuda" if target.kind == "GPU" else "cpu")
    times = np.empty((arguments.steps, 2, 2))
    for turn, side in np.ndindex(times.shape[:2]):  # In turns, so that both meet the same disturbances.
        started = time.perf_counter(), time.process_time()
        (ours, theirs)[side]()
        times[turn, side] = np.subtract((time.perf_counter(), time.process_time()), started)
    (own, own_work), (other, other_work) = np.median(times, axis=0)
    precision = "mixed" if arguments.fp16 else "FP32"
    print(f"{arguments.cfg.name}, {w}x{h}, batch {arguments.batch}, {precision}, {target.name}")
    for name, seconds, size in ("darkcl", own, our_bytes), (f"PyTorch {torch.__version__}", other, their_bytes):
        print(f"  {name}: {1e3 * seconds:.1f} ms, {arguments.batch / seconds:.1f} pictures/s, {size / 2**20:.0f} MiB")
    print(f"  speed {other / own:.2f} times PyTorch's, memory {our_bytes / their_bytes:.2f} times")
    if target.kind == "CPU":
        print(
            f"  by processor time, which other work disturbs less: {other_work / own_work:.2f} times ({own_work:.2f} s)"
        )
    if arguments.kernels:
        print_kernels(plan)
    if arguments.data:
        del ours, theirs, plan
        gc.collect()
        print(f"  with loading: {with_loading(text, arguments.data, arguments.fp16, arguments.steps):.1f} pictures/s")


if __name__ == "__main__":
    main()
