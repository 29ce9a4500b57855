"""Exports from TensorFlow with our operators, through tf2onnx. Neither is imported until it is used."""

from onnx_segops.tensorflow.exporter import export, options

__all__ = ["export", "options"]
