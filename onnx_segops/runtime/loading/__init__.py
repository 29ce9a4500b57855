"""From a path, bytes or a ModelProto to the model that onnxruntime is given."""
