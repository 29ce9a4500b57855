"""Runs the command line in this process."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from onnx_segops.cli import main


def command(*arguments, status=0):
    """What the command prints: to standard error if it is to fail. A ``status`` of None accepts any."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["onnx-segops", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert status in (None, ended.value.code), err.getvalue()
    return (err if status else out).getvalue()


def python(*arguments):
    """Runs Python in a process that finds the same modules, whatever the working folder."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def files():
    """The contents of every file under the working folder."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(*arguments):
    """The one line of a command that fails, and changes no file."""
    before = files()
    (line,) = command(*arguments, status=1).splitlines()
    assert line.startswith("error: ")
    assert files() == before
    return line
