"""The ``onnx-segops`` command. Each module of ``commands`` defines one ``command``."""

import errno
import importlib
import os
import pkgutil
import sys

import click
import onnxruntime as ort

from onnx_segops import __version__
from onnx_segops.cli import commands


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """Segment operators for ragged and sparse data in ONNX."""


for _module in pkgutil.iter_modules(commands.__path__):
    cli.add_command(importlib.import_module(f"{commands.__name__}.{_module.name}").command)


def main() -> None:
    """Reports any failure as one message. SEGOPS_TRACEBACK=1 shows the traceback instead."""
    ort.set_default_logger_severity(4)  # It would log each error that it also raises.
    try:
        cli(prog_name="onnx-segops")
    except Exception as error:
        if os.environ.get("SEGOPS_TRACEBACK"):
            raise
        click.echo(f"error: {_describe(error)}", err=True)
        sys.exit(1)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        cause = str(error).strip() or "an allocation failed"
        return cause if "out of memory" in cause else f"out of memory: {cause}"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error).strip() or type(error).__name__
