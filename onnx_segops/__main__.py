"""``python -m onnx_segops``."""

from onnx_segops.cli import main

if __name__ == "__main__":
    main()
