"""The numpy kernels, called through onnxruntime-extensions."""
