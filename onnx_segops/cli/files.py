"""The files that commands write, which appear whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from onnx_segops.errors import InvalidInputError

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses a path that cannot be written, or is one of the inputs under any name."""
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        missing = folder if path.parent.is_dir() else path.parent
        raise InvalidInputError(f"cannot write '{path}': the folder '{missing}' does not exist")
    if not os.access(folder, os.W_OK):
        raise InvalidInputError(f"cannot write '{path}': the folder '{folder}' is not writable")
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"cannot write '{path}': it is not a regular file")
    if path.exists() and any(map(path.samefile, inputs)):
        raise InvalidInputError(f"the output '{path}' is also an input: choose another name")


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to. The file takes the place of ``path``, and its mode, only if the block succeeds."""
    check_output(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".segops-{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with open(partial, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        if error.filename not in (None, os.fspath(partial)):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def report_written(path: Path) -> None:
    click.echo(f"Wrote {click.format_filename(path)}.")
