"""The compiled GPU kernels, under onnxruntime's CUDA provider or our own."""
