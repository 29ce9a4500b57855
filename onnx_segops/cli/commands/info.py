import os
import platform
from importlib import metadata

import click

from onnx_segops import __version__
from onnx_segops.runtime.backends.choice import BACKENDS, why_unavailable
from onnx_segops.runtime.backends.cuda import providers as cuda
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas import DOMAIN, DOMAIN_VERSION, SIGNATURES

_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")


@click.command("info")
def command() -> None:
    """Show versions, the instruction set, and which backends can run."""
    versions = {name: _version(name) for name in ("onnx", *_RUNTIMES, "onnxruntime-extensions", "numpy")}
    lines = {
        "onnx-segops": f"{__version__} ({DOMAIN} version {DOMAIN_VERSION}, {len(SIGNATURES)} operators)",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version for name, version in versions.items() if version},
    }
    if why_unavailable("cpu") is None:
        library = load_library()
        chosen = os.environ.get("SEGOPS_INSTRUCTION_SET") or library.instruction_sets[-1]
        lines["library"] = library.path
        lines["instruction set"] = f"{chosen} (this processor runs {', '.join(library.instruction_sets)})"
    for backend in BACKENDS:
        cause = why_unavailable(backend)
        lines[f"backend {backend}"] = "available" if cause is None else f"unavailable: {cause}"
    if why_unavailable("cuda") is None:
        provider = cuda.CUDA_PROVIDER if cuda.builtin_provider_works() else cuda.OUR_PROVIDER
        kind = "emulated " if load_library().cuda == "emulated" else ""
        lines["backend cuda"] += f": {cuda.gpu_count()} {kind}GPUs, through {provider}"
    for key, value in lines.items():
        click.echo(f"{key:24}{value}")
    if all(versions[name] for name in _RUNTIMES):
        click.echo(
            "\nwarning: onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's "
            "files. Uninstall both, then install one."
        )


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
