"""Run the command in this process, and make small data sets for it."""

import io
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass

from PIL import Image
from support import random_picture

from darkcl.cli.main import main


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()

    @property
    def errors(self):
        return [line.removeprefix("darkcl: error: ") for line in self.err.splitlines() if "darkcl: error" in line]


def command(*arguments, cwd):
    """Any exception that would be a traceback fails the test."""
    code, out, err = 0, io.StringIO(), io.StringIO()
    with chdir(cwd), redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings():
        warnings.simplefilter("default")
        try:
            main([str(each) for each in arguments])
        except SystemExit as ended:
            code = ended.code
    return Done(code, out.getvalue(), err.getvalue())


def succeeds(*arguments, cwd):
    done = command(*arguments, cwd=cwd)
    assert done.code == 0, done.err
    return done


def refusal(*arguments, cwd):
    """The one error with which the command fails."""
    done = command(*arguments, cwd=cwd)
    assert done.code != 0
    assert len(done.errors) == 1, done.err
    return done.errors[0]


def write_files(folder, files):
    """Text, bytes or, for a number, a picture with that seed."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            Image.fromarray(random_picture(seed=content)).save(folder / name)
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_data_set(folder, count=3):
    """obj.data, for three classes. Its valid list is pictures/1.png and so on, each with a box of every class."""
    numbers = range(1, count + 1)
    write_files(
        folder,
        {
            "obj.data": "classes = 3\nvalid = valid.txt\nnames = obj.names\n",
            "obj.names": "ant\nbee\ncow\n",
            "valid.txt": "".join(f"pictures/{n}.png\n" for n in numbers),
            **{f"pictures/{n}.png": n for n in numbers},
            **{f"pictures/{n}.txt": "".join(f"{i} 0.5 0.5 0.{n} 0.{i + 2}\n" for i in range(3)) for n in numbers},
        },
    )


def append(path, text):
    path.write_text(path.read_text() + text)


def rotated_exif(orientation=6):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif
