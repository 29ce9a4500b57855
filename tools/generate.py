"""Rewrites the files that derive from the operators' signatures: ``python -m tools.generate``."""

from pathlib import Path

from tools import op_table, operator_reference

ROOT = Path(__file__).resolve().parents[1]


def generated_files() -> dict[Path, str]:
    headers = {ROOT / "native" / path: text for path, text in op_table.headers().items()}
    return headers | {ROOT / "docs/operators.md": operator_reference.page()}


if __name__ == "__main__":
    for path, text in generated_files().items():
        if not path.exists() or path.read_text(encoding="utf-8") != text:  # Spares a rebuild.
            path.write_text(text, encoding="utf-8")
