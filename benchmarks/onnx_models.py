"""Time ONNX models beside their peers in one run, and check every output against ONNX Runtime's.

    python benchmarks/onnx_models.py [--device N] [--models yolov8n yolo11n] [--batch 1 32] [--steps]

A GPU is compared with PyTorch as a CUDA graph, with inputs and outputs on the device. A CPU is compared with ONNX
Runtime and, if it is installed, OpenVINO in FP32, from host arrays to host arrays.
"""

import argparse
import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from nets import REFERENCE
from onnx import numpy_helper
from onnx_peers import OnnxRuntimePeer, OpenVinoPeer, error

from darkcl.device.device import open_device
from darkcl.frontends.onnx.file import OnnxFile
from darkcl.graph.precision import Precision
from darkcl.inference.tensors import StagePlan, TensorRunner, run_tensors
from darkcl.inference.timing import median_ms, stage_seconds

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from onnx_support import FLOAT_MODELS, HALF_MODEL, INTEGER_MODELS, photo_inputs, reference_model

ROUNDS = 5
# The error's root mean square, over the output's. A quantised file turns a rounding error into a whole step.
TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "integers": 5e-2}


class Ours:
    name = "darkcl"

    def __init__(self, model, inputs, precision, device):
        self._file, self._inputs = OnnxFile(model.SerializeToString()), inputs
        self._runner = TensorRunner(self._file, device, Precision(precision))

    def outputs(self):
        return run_tensors(self._runner, self._file, self._inputs, [each.name for each in self._file.outputs])

    run = outputs

    def resident_plan(self):
        """A plan whose inputs are on the device."""
        stage = StagePlan(self._runner, self._file.lower({name: each.shape for name, each in self._inputs.items()}))
        stage.run(self._inputs)
        return stage.plan


def batched(model, inputs, batch):
    """Changes an Ultralytics export for one picture. Each picture of the batch is shifted, so no two are alike."""
    targets = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for each in model.graph.initializer:
        if each.name in targets:
            each.CopyFrom(numpy_helper.from_array(np.array([batch, *numpy_helper.to_array(each)[1:]]), each.name))
    for each in (*model.graph.input, *model.graph.output):
        each.type.tensor_type.shape.dim[0].dim_value = batch
    del model.graph.value_info[:]
    return {name: np.concatenate([np.roll(x, 7 * i, axis=3) for i in range(batch)]) for name, x in inputs.items()}


def compare(name, precision, device, peer_types, options, batch=1):
    model = reference_model(name)
    inputs = photo_inputs(model) if batch == 1 else batched(model, photo_inputs(model), batch)
    ours, expected = Ours(model, inputs, precision, device), OnnxRuntimePeer(model, inputs, precision).outputs()
    engines = [ours, *(each(model, inputs, precision) for each in peer_types)]
    ranked = any(node.op_type == "TopK" for node in model.graph.node)
    errors = {each.name: error(each.outputs(), expected, ranked) for each in engines}
    if (
        not max(errors.values())
        <= TOLERANCE["integers" if name in INTEGER_MODELS else "fp16" if name == HALF_MODEL else precision]
    ):
        sys.exit(f"{name} in {precision}: the errors are {errors}")
    runs, plan = {each.name: each.run for each in engines}, ours.resident_plan()
    if device.target.kind == "GPU":
        runs["darkcl"] = lambda: (plan.run(), device.finish())
    # The engines take turns, so that a busy moment on the machine falls on all alike.
    rounds = [{title: median_ms(run, options.seconds / ROUNDS) for title, run in runs.items()} for _ in range(ROUNDS)]
    times = {title: median(each[title] for each in rounds) for title in runs}
    own = times.pop("darkcl")
    cells = [f"{title} {ms:.3f} ({ms / own:.2f}x)" for title, ms in times.items()]
    print(
        " | ".join(
            [f"{name} {precision}", f"batch {batch}", f"darkcl {own:.3f}", *cells, f"error {errors['darkcl']:.0e}"]
        ),
        flush=True,
    )
    for stage, seconds in zip(plan.stages, stage_seconds(device, plan.stages), strict=True) if options.steps else ():
        step, variant = stage.step, stage.choice.job.variant
        print(f"  {seconds * 1e3:8.3f} {step.label[-50:]} {tuple(step.site.output.shape)} {variant}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--models", nargs="+", choices=[*FLOAT_MODELS, HALF_MODEL, *INTEGER_MODELS])
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32], help="for yolov8n and yolo11n, on a GPU")
    parser.add_argument("--seconds", type=float, default=2, help="to time each engine for, in each case")
    parser.add_argument("--steps", action="store_true", help="also show each step's time")
    options = parser.parse_args()
    if not REFERENCE.is_dir():
        print(f"Skipped: the reference data is not at {REFERENCE}. Set DARKCL_REFERENCE.")
        return
    device = open_device(options.device)
    print(f"{device.target.name}; milliseconds, and the other's time over darkcl's")
    if device.target.kind == "GPU":
        from torch_onnx_peer import TorchOnnxPeer

        for precision, name, batch in product(("fp32", "fp16"), options.models or FLOAT_MODELS[:2], options.batch):
            if batch == 1 or name in FLOAT_MODELS[:2]:
                compare(name, precision, device, [TorchOnnxPeer], options, batch)
            else:
                print(f"{name} {precision} | batch {batch} | skipped: it is timed at batch 1 only")
        return
    for name in options.models or [*FLOAT_MODELS, HALF_MODEL, *INTEGER_MODELS]:
        with_openvino = name in FLOAT_MODELS[:2] and find_spec("openvino")
        compare(name, "fp32", device, [OnnxRuntimePeer, *[OpenVinoPeer] * bool(with_openvino)], options)


if __name__ == "__main__":
    main()
