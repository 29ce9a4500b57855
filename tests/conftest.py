import os

# Some onnxruntime wheels report usage over the network unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
