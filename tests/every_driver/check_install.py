"""Installed outside the checkout, on a machine with no driver, it detects."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support import REFERENCE, assert_same_boxes, darknet_rows, model_files, needs_reference, reference_json

CHECKOUT = Path(__file__).resolve().parents[2]


@needs_reference
def test_from_a_wheel_and_from_a_git_url(tmp_path):
    (tmp_path / "vendors").mkdir()
    ours = ("DARKCL_", "POCL_", "PYOPENCL_", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment |= {"OCL_ICD_VENDORS": str(tmp_path / "vendors"), "DARKCL_CACHE": str(tmp_path / "cache")}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    scripts = tmp_path / "venv" / "bin"
    cfg, weights, names = model_files("bccd-v4tiny")
    (tmp_path / "obj.data").write_text(f"names = {names}\n")
    image, answers = next(iter(reference_json("expected/detections/bccd-v4tiny.json")["results"].items()))
    run(sys.executable, "-m", "venv", scripts.parent)
    run(scripts / "pip", "wheel", "--no-deps", CHECKOUT)
    for source in (*tmp_path.glob("darkcl-*.whl"), f"git+{CHECKOUT.as_uri()}"):
        run(scripts / "pip", "install", "--no-compile", source)
        assert len(json.loads(run(scripts / "darkcl", "devices", "-json"))) == 1
        run(scripts / "darkcl", "detector", "test", "obj.data", cfg, weights, REFERENCE / image, "-out", "out.json")
        (frame,) = json.loads((tmp_path / "out.json").read_text())
        rows = [
            [each["class_id"], each["confidence"], *each["relative_coordinates"].values()] for each in frame["objects"]
        ]
        assert rows
        assert_same_boxes(rows, darknet_rows(answers["stretch"]["pillow"]))
        (tmp_path / "out.json").unlink()
        run(scripts / "pip", "uninstall", "--yes", "darkcl")
