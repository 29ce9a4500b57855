"""The rewrites of ``optimize``, one in each module. They are found by listing this folder."""

from onnx_segops.passes.rewrite.rule import Rewrite

REWRITES = Rewrite.defined_in(__name__)
