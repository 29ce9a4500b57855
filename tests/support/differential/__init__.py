"""Each idiom in random surroundings: the original on stock onnxruntime, against optimized and lowered."""
