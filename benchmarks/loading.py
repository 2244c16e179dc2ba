"""Pictures a second from training's loader alone: python benchmarks/loading.py DATA CFG [PARTS]"""

import sys
import time
from contextlib import closing

from darkcl.datasets.darknet import listed
from darkcl.datasets.label_files import boxed
from darkcl.device.device import open_device
from darkcl.formats.data import read_data
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.training.loaders import DetectorLoader


def main(data_path, cfg, parts="50"):
    data, model, device = read_data(data_path), DarknetModel(read_cfg(cfg)), open_device()
    truth = boxed(listed(data, "train"), data.integer("classes"), print)
    net = model.sections[0]
    shape = model.input_shape._replace(n=net.integer("batch") // net.integer("subdivisions", 1))
    into = device.allocate(4 * shape.size)
    with closing(DetectorLoader(device, model, truth, seed=0)) as loader:
        print(f"{device.target.name}: parts of {shape.n} at {shape.w}x{shape.h}, {loader.device_bytes >> 20} MiB kept")
        loader.load(0, 0, shape, into)
        for lap in range(3):  # In the first, pictures are still being decoded.
            device.finish()
            start, host = time.perf_counter(), time.thread_time()
            for index in range(int(parts)):
                loader.load(1 + lap * int(parts) + index, 0, shape, into)
            host = time.thread_time() - host
            device.finish()
            rate = int(parts) * shape.n / (time.perf_counter() - start)
            print(f"lap {lap + 1}: {rate:.0f} pictures a second, {1e3 * host / int(parts):.2f} ms a part on the host")


if __name__ == "__main__":
    main(*sys.argv[1:])
