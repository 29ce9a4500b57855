# The linters of .ci/run, taken from the active environment: pip install ".[lint]".
repos:
  - repo: local
    hooks:
      - { id: ruff, name: ruff, language: system, entry: ruff check --fix, types: [python] }
      - { id: ruff-format, name: ruff format, language: system, entry: ruff format, types: [python] }
      - { id: mypy, name: mypy, language: system, entry: mypy, types: [python], pass_filenames: false }
      - { id: imports, name: import-linter, language: system, entry: lint-imports, types: [python], pass_filenames: false }
      - { id: clang-format, name: clang-format, language: system, entry: clang-format -i, files: '\.(h|cc|cu)$' }
