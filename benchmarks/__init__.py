"""The benchmarks behind ``onnx-segops bench``. docs/benchmarks.md gives the method and the figures."""
