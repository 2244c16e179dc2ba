"""The executor keeps order, holds few pictures, and survives interruptions and the end of the main thread."""

import subprocess
import sys

import pytest
from support import assert_same_boxes, random_picture, rows_of

import darkcl
from darkcl.device.device import Device
from darkcl.inference import executor
from darkcl.network import predictor_of


def test_only_a_few_batches_are_decoded_ahead(detector, photo, monkeypatch):
    taken, to_pixels = [], executor.to_pixels
    monkeypatch.setattr(executor, "to_pixels", lambda *arguments: taken.append(1) or to_pixels(*arguments))
    job = predictor_of(darkcl.load(*detector)).detection(0.9)
    for index, done in enumerate(executor.execute_list(job, [photo] * 200)):
        assert done.pixels.shape == (40, 60, 3)
        assert len(taken) - index <= 4 * 16
    assert len(taken) == 200


def test_an_unreadable_picture_keeps_its_place_in_a_batch(gpu, detector, photo):
    network, paths = darkcl.load(*detector), [photo, photo.with_name("absent.png"), photo, photo, photo]
    outcomes = list(executor.execute_list(predictor_of(network).detection(0.6, batch=2), paths))
    assert [done.item for done in outcomes] == paths
    assert isinstance(outcomes.pop(1).result, darkcl.ImageError)
    for done in outcomes:
        assert_same_boxes(rows_of(done.result), rows_of(network.detect([photo] * 2, 0.6)[0]))


def test_pictures_before_a_failing_source_get_their_results(gpu, detector):
    def source():
        yield from ((index, random_picture()) for index in range(3))
        raise OSError("unplugged")

    seen, job = [], predictor_of(darkcl.load(*detector)).detection(0.6, batch=2)
    with pytest.raises(OSError, match="unplugged"):
        for done in executor.execute(job, source()):
            seen.append(done.item)
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("method", ["write", "run", "read", "staging", "allocate"])
@pytest.mark.parametrize("count", [1, 2])
def test_ctrl_c_after_any_device_call_leaves_the_next_call_right(detector, monkeypatch, method, count):
    network, picture, original, calls = darkcl.load(*detector), random_picture(), getattr(Device, method), []
    expected = rows_of(network.detect(picture, 0.6))

    def interrupted(*arguments, **options):
        calls.append(original(*arguments, **options))
        if len(calls) == count:
            raise KeyboardInterrupt
        return calls[-1]

    with monkeypatch.context() as patch:
        patch.setattr(Device, method, interrupted)
        with pytest.raises(KeyboardInterrupt):
            for side in (200, 400):  # Each outgrows the upload buffer.
                network.detect(random_picture(side, side // 4), 0.1)
    assert_same_boxes(rows_of(network.detect(picture, 0.6)), expected, 0)


@pytest.mark.parametrize("early", ["import darkcl", ""])
def test_a_list_runs_after_the_main_thread_has_ended(detector, photo, early):
    script = f"""
import sys, threading
{early}
def late():
    threading.main_thread().join()
    import darkcl
    print(len(darkcl.load(*sys.argv[1:3]).detect([sys.argv[3]] * 3)))
threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, "-c", script, *detector, photo], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("3\n", "")
