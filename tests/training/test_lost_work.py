"""No run loses its own work, another run's checkpoints, a user's file or a label."""

import re
import shutil
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from commands import append, refusal, succeeds, write_files
from PIL import Image
from training_support import TRAIN, detector, numbers, saved, seen, write_training_set

import darkcl
from darkcl.device.device import Device

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def folder(tmp_path):
    write_training_set(tmp_path)
    with chdir(tmp_path):
        yield tmp_path


def train(weights=None, **options):
    return darkcl.train("obj.data", "obj.cfg", weights, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_a_checkpoint_of_the_first_release_resumes_whole(folder):
    """That release wrote `released/` in one run with seed 7. Its state has momentum and a moving average."""
    shutil.copy(RELEASED / "obj.cfg", folder)
    steps = []
    train(RELEASED / "obj_4.weights", on_step=steps.append)
    assert [step.iteration for step in steps] == [5, 6]
    for name in ("final", "ema"):
        np.testing.assert_allclose(numbers(saved(name)), numbers(RELEASED / f"obj_{name}.weights"), rtol=0, atol=1e-5)
    with np.load(RELEASED / "obj_4.state") as old, np.load(saved("final").with_suffix(".state")) as new:
        assert (new["seed"], new["updates"]) == (7, 6)
        assert new["losses"][:4].tolist() == old["losses"].tolist()


@pytest.mark.parametrize("start", [[], ["other.weights"], [saved("final"), "-clear"]])
def test_another_run_moves_the_earlier_ones_checkpoints_aside(folder, start):
    train(seed=2), saved(4).rename("other.weights"), shutil.rmtree("backup")
    train(validate=True)
    earlier = contents("backup")
    assert re.search(r"warning: .*move to backup.obj_run1", succeeds(*TRAIN, *start, "-seed", 5, cwd=folder).err)
    assert contents("backup/obj_run1") == earlier
    assert saved("final").read_bytes() != earlier["obj_final.weights"]
    assert not saved("best").exists()


def test_going_back_to_an_old_checkpoint_keeps_the_later_ones(folder):
    train()
    later = {name: content for name, content in contents("backup").items() if "_4." not in name}
    write_files(folder, {"obj.cfg": detector(learning_rate=0.0001)})
    with pytest.warns(darkcl.DarkclWarning, match="have moved to backup.obj_run1"):
        train(saved(4))
    assert contents("backup/obj_run1") == later
    assert seen(4) == 16


@pytest.mark.parametrize("start", [saved("last"), saved("final"), "copy.weights"])
def test_a_finished_run_is_extended_in_place_and_keeps_its_final_weights(folder, start):
    first = Path(shutil.copy(train(), "copy.weights")).read_bytes()
    write_files(folder, {"obj.cfg": detector(max_batches=9)})
    train(start)
    assert (seen(4), saved(6).read_bytes(), seen("final")) == (16, first, 36)


@pytest.mark.parametrize("every", [1, 4])
def test_a_run_that_is_extended_with_a_larger_batch_replaces_no_checkpoint(folder, every):
    """It counts iterations again from a lower number, so its names are those of earlier checkpoints."""
    (folder / "obj.data").write_text((folder / "obj.data").read_text().replace("weights = 4", f"weights = {every}"))
    train()
    earlier = {path.read_bytes() for path in Path("backup").iterdir()}
    write_files(folder, {"obj.cfg": detector(batch=8, subdivisions=4, max_batches=5)})
    with pytest.warns(darkcl.DarkclWarning, match="have moved"):
        train(saved("last"))
    assert earlier <= {path.read_bytes() for path in Path("backup").rglob("*.*")}


def test_final_weights_are_kept_when_their_iterations_name_is_taken(folder):
    first = train().read_bytes()
    shutil.copy(saved(4), saved(6))
    write_files(folder, {"obj.cfg": detector(max_batches=7)})
    with pytest.warns(darkcl.DarkclWarning, match="have moved"):
        train(saved("last"))
    assert contents("backup/obj_run1")["obj_final.weights"] == first


def test_resuming_from_the_average_keeps_the_last_weights(folder):
    write_files(folder, {"obj.cfg": detector(ema_alpha=0.9)})
    train().unlink()
    last = saved("last").read_bytes()
    write_files(folder, {"obj.cfg": detector(ema_alpha=0.9, max_batches=7)})
    with pytest.warns(darkcl.DarkclWarning, match="have moved"):
        train(saved("ema"))
    assert contents("backup/obj_run1")["obj_last.weights"] == last


def test_another_networks_best_weights_are_kept(folder):
    train()
    saved("best").write_bytes(other := saved(4).read_bytes() + bytes(400))
    with pytest.warns(darkcl.DarkclWarning, match="have moved"):
        train(saved(4), validate=True)
    assert contents("backup/obj_run1")["obj_best.weights"] == other


def test_an_error_in_the_last_validation_still_leaves_the_final_weights(folder):
    """Such a run cannot be resumed, since it has no iteration left."""
    with pytest.raises(darkcl.DarkclError, match=r"5\.png"):
        train(validate=True, on_step=lambda step: Path("pictures/5.png").unlink(missing_ok=True))
    assert seen("final") == 24


def test_a_checkpoint_that_cannot_be_moved_is_not_overwritten(folder, monkeypatch):
    """Windows cannot move a file that another program has open."""
    train()
    earlier, replace, refusals = contents("backup"), Path.replace, [PermissionError("in use")]

    def refuse_once(path, target):
        if path.name == "obj_last.weights" and refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", refuse_once)
    with pytest.warns(darkcl.DarkclWarning, match="move to"), pytest.raises(darkcl.FormatError, match="in use"):
        train(seed=1)
    assert contents("backup/obj_run1") == earlier


def test_later_checkpoints_may_be_deleted_while_a_run_goes_on(folder):
    final = train().read_bytes()
    assert train(saved(4), on_step=lambda step: saved("last").unlink(missing_ok=True)).read_bytes() == final


def test_two_runs_at_once_need_different_names(folder):
    shutil.copy("obj.cfg", "other.cfg")
    refused = []

    def meanwhile(step):
        if step.iteration == 1:
            refused.append(refusal(*TRAIN, "-seed", 1, cwd=folder))
            darkcl.train("obj.data", "other.cfg")

    assert train(on_step=meanwhile).read_bytes() == Path("backup/other_final.weights").read_bytes()
    assert "another run is writing" in refused[0]
    assert {path.suffix for path in Path("backup").iterdir()} == {".weights", ".state"}


@pytest.mark.parametrize("fault", ["a picture vanishes", "the device fails"])
def test_an_error_saves_the_last_iteration_and_the_resumed_run_is_the_same(folder, monkeypatch, fault):
    write_files(folder, {"obj.cfg": detector(max_batches=12, mosaic=0)})
    write_files(folder, {"train.txt": "".join(f"pictures/{n}.png\n" for n in [1, 2, 3, 4] * 50)})
    (folder / "obj.data").write_text((folder / "obj.data").read_text().replace("savelast = 2", "savelast = 99"))
    warnings.filterwarnings("ignore", ".*listed twice")
    whole, steps, wait = train().read_bytes(), [], Device.wait
    shutil.rmtree("backup")

    def fail_once(device, event):
        monkeypatch.setattr(Device, "wait", wait)
        raise darkcl.DeviceError("the device is lost")

    def after_one_subdivision(device, event):
        monkeypatch.setattr(Device, "wait", fail_once)
        wait(device, event)

    def on_step(step):
        steps.append(step.iteration)
        if step.iteration == 3 and fault == "a picture vanishes":
            Path("pictures").rename("away")
        elif step.iteration == 3:
            monkeypatch.setattr(Device, "wait", after_one_subdivision)

    with pytest.raises(darkcl.DarkclError, match=r"last good checkpoint is backup.obj_last"):
        train(on_step=on_step)
    assert seen("last") == 4 * steps[-1]
    if Path("away").exists():
        Path("away").rename("pictures")
    assert train(saved("last")).read_bytes() == whole


def test_what_a_killed_save_left_is_cleared_up(folder):
    train()
    state = saved(4).with_suffix(".state").rename("backup/obj_4.state-new").read_bytes()
    shutil.copy("backup/obj_final.state", "backup/obj_8.state-new")
    train(saved(4))
    assert {path.suffix for path in Path("backup").iterdir()} == {".weights", ".state"}
    assert saved(4).with_suffix(".state").read_bytes() == state


@pytest.mark.parametrize(
    ("picture", "listed_in", "flags"),
    [
        ("mine.png", "train.txt", ["-chart", "./mine.png"]),
        ("mine.png", "valid.txt", ["-chart", "mine.png"]),
        ("augmented/aug_1_0_0.jpg", "train.txt", ["-show_imgs"]),
        ("chart.png", "train.txt", []),
        ("chart_obj.png", "valid.txt", []),
    ],
)
def test_no_output_is_written_over_a_picture(folder, picture, listed_in, flags):
    write_files(folder, {picture: 9, picture[:-3] + "txt": ""})
    append(folder / listed_in, picture)
    before = Path(picture).read_bytes()
    said = refusal(*TRAIN, *flags, cwd=folder) if flags else succeeds(*TRAIN, cwd=folder).err
    assert "is one of the inputs" in said
    assert Path(picture).read_bytes() == before


def test_no_checkpoint_is_written_through_a_link_to_an_input(folder):
    Path("backup").mkdir()
    saved("last").hardlink_to("obj.cfg")
    assert "is one of the inputs" in refusal(*TRAIN, cwd=folder)


def test_charts_and_augmented_pictures_from_python(folder):
    train(chart="loss.png", augmented="shown")
    assert (Image.open("loss.png").size, Image.open("shown/aug_1_0_0.jpg").size) == ((1000, 640), (32, 32))
    assert not Path("chart.png").exists()


def crowd(folder, count, **head):
    boxes = np.random.default_rng(0).uniform(0.3, 0.7, (count, 4)).round(3)
    labels = "".join(f"{index % 3} {x} {y} {w} {h}\n" for index, (x, y, w, h) in enumerate(boxes))
    write_files(folder, {f"pictures/{n}.txt": labels for n in range(1, 5)})
    write_files(folder, {"obj.cfg": detector(head=head, max_batches=2)})


@pytest.mark.parametrize("count", [150, 300])
def test_every_box_of_a_crowded_picture_or_mosaic_is_trained_on(folder, count):
    crowd(folder, count)
    unlimited = train().read_bytes()
    shutil.rmtree("backup")
    crowd(folder, count, max=4 * count)
    assert train().read_bytes() == unlimited


@pytest.mark.parametrize(
    ("count", "words"), [(30, r"1.png has 30\. Remove max="), (9, "a mix of 4 pictures may have 36")]
)
def test_a_limit_that_drops_boxes_gets_a_warning(folder, count, words):
    crowd(folder, count, max=20)
    with pytest.warns(darkcl.DarkclWarning, match=f"keeps a random 20 boxes.*{words}"):
        train()
