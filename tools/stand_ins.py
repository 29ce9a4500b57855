"""Runs a command with onnxruntime-gpu's own CUDA provider on the emulator:

    SEGOPS_LIBRARY=emulated/libonnx_segops.so python -m tools.stand_ins pytest tests/cuda

It builds stand-ins for the CUDA libraries that the provider needs, from the provider's undefined symbols.
Those that tests/cuda/emulator/stand_ins.cc defines lead to the emulator, and the others return success.
onnxruntime's own kernels cannot run, so standard operators must stay on the CPU. It needs readelf and a C
compiler, on x86-64.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_PREFIX = "SegopsStandIn_"
_DRIVER = "libcuda.so.1"  # Its symbols have no version.
# A handle must not be null, and the provider keeps the first argument of these.
_CREATES_HANDLE = re.compile(r"cu\w*Create(_v2)?$")


def _read_elf(option: str, library: Path) -> str:
    return subprocess.run(
        ["readelf", "-W", option, library], capture_output=True, text=True, check=True
    ).stdout


def needed_symbols(provider: Path) -> dict[str, set[str]]:
    """By CUDA library, which is also the name of their version."""
    needed: dict[str, set[str]] = {
        name: set() for name in re.findall(r"NEEDED.*\[(lib(?:cu|nv)\S+)\]", _read_elf("--dynamic", provider))
    }
    for name, version in re.findall(r" UND (_*(?:cu|nv)\w+)(?:@(\S+))?", _read_elf("--dyn-syms", provider)):
        needed[version or _DRIVER].add(name)
    return needed


def _definition(name: str, emulated: set[str]) -> str:
    if name in emulated:
        return f'asm(".globl {name}; .type {name}, @function; {name}: jmp {_PREFIX}{name}@PLT");'
    if _CREATES_HANDLE.match(name):
        return f"int {name}(void** handle) {{ static long object; *handle = &object; return 0; }}"
    return f"long {name}(void) {{ return 0; }}"


def build(provider: Path, emulator: Path, folder: Path) -> None:
    emulated = set(re.findall(rf"{_PREFIX}(\w+)", _read_elf("--dyn-syms", emulator)))
    if not emulated:
        raise SystemExit(f"error: {emulator} was not built with SEGOPS_CUDA=emulate")
    for library, names in needed_symbols(provider).items():
        source, versions = folder / f"{library}.c", folder / f"{library}.map"
        source.write_text("".join(f"{_definition(name, emulated)}\n" for name in sorted(names)))
        versions.write_text(f"{library} {{ global: *; }};\n")
        options = [f"-Wl,-soname,{library}", f"-Wl,--version-script={versions}"]
        subprocess.run(
            ["cc", "-shared", "-fPIC", source, emulator, *options, "-o", folder / library], check=True
        )


def find_provider() -> Path:
    """Without importing onnxruntime."""
    spec = importlib.util.find_spec("onnxruntime")
    provider = (
        Path(spec.origin if spec and spec.origin else "").parent / "capi/libonnxruntime_providers_cuda.so"
    )
    if not provider.exists():
        raise SystemExit("error: onnxruntime-gpu is not installed")
    return provider


def main() -> int:
    if len(sys.argv) < 2 or "SEGOPS_LIBRARY" not in os.environ:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        build(find_provider(), Path(os.environ["SEGOPS_LIBRARY"]).resolve(), Path(folder))
        path = os.pathsep.join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
        environment = os.environ | {"LD_LIBRARY_PATH": path, "SEGOPS_EMULATOR_STAND_INS": "1"}
        return subprocess.run(sys.argv[1:], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
