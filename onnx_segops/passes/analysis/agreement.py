"""Where onnx's shape inference agrees with onnxruntime's kernels. A test compares the two.

They differ on the last window of a pooling, on Resize's rounding, on the axes that Einsum and PRelu
broadcast, on Concat of empty tensors, and on the cases below. Of an operator that is not listed, only the
type and rank are believed.
"""

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import kind
from onnx_segops.passes.analysis.shapes import Inputs
from onnx_segops.schemas import DOMAIN
from onnx_segops.schemas.types import INDEX

_EVERY_AXIS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BatchNormalization BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Compress ConstantOfShape Cos Cosh
    CumSum DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Elu Equal Erf Exp Expand EyeLike
    Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater
    GreaterOrEqual GridSample HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN
    LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul MatMulInteger
    Max Mean Min Mish Mod Mul Neg NonZero Not OneHot Or Pad Pow QLinearMatMul QuantizeLinear
    RMSNormalization RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Round Scatter ScatterElements
    ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth
    Split Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze
    Where Xor
"""
_BATCH_AND_CHANNELS = "AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv"
AGREED_AXES = dict.fromkeys(_EVERY_AXIS.split(), slice(None))
AGREED_AXES |= dict.fromkeys(_BATCH_AND_CHANNELS.split(), slice(2))


def agreed_axes(node: ir.Node, inputs: Inputs) -> slice | None:
    """The leading axes of the node's outputs on which onnx can be believed; None if not even the rank."""
    given, op = [*inputs, None, None, None, None], kind(node)
    if op == "Slice" and given[4] and min(given[4].ints or [0]) <= 0:
        return slice(0)  # Going backwards, onnxruntime reads the largest integer as "to the start".
    if op == "Squeeze" and given[1] and not given[1].ints:
        return None  # With an empty list of axes, it squeezes them all.
    if op == "Range" and given[0] and given[0].element_type not in INDEX:
        return slice(0)  # They count the steps in different precisions.
    return slice(None) if node.domain == DOMAIN else AGREED_AXES.get(op, slice(0))
