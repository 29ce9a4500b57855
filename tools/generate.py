"""Rewrites the files that derive from the operators' signatures. Run it after changing one."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from onnx_segops.schemas import op_table  # noqa: E402


def generated_files() -> dict[Path, str]:
    return {ROOT / "native/core/op_table.h": op_table.header()}


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
