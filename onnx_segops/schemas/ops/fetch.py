from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Shape, better_known, require_shape
from onnx_segops.schemas.signature import Attribute, Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import ANY, UNKNOWN, type_name

T = data_type(ANY)


def _shapes(call: Call) -> list[Shape | None]:
    x, wanted, dims = call.inputs["X"], call.attrs["data_type"], call.attrs["dims"]
    if wanted is not None and wanted not in ANY:
        raise InvalidInputError(f"attribute data_type is {wanted}, expected an element type that X may have")
    if wanted is not None and x.element_type not in (UNKNOWN, wanted):
        raise InvalidInputError(
            f"X has type {type_name(x.element_type)}, expected {type_name(wanted)} (data_type)"
        )
    if dims is None:
        return [x.shape]
    expected = tuple(None if dim == -1 else dim for dim in dims)
    require_shape("X", x, expected, "dims")
    return [expected if x.shape is None else tuple(map(better_known, x.shape, expected))]


SIGNATURE = Signature(
    "Fetch",
    "Marks a tensor for `InferenceSession.fetch`, which returns its value in slot `col`, whether or not Y "
    "is used. A repeated `col` is refused at load. From version 2 it may stand in a subgraph: under an If "
    "its slot is None when the branch is not taken, and under a Loop or Scan a list with one value per "
    "iteration.",
    inputs=(Input("X", T, "The tensor to fetch."),),
    outputs=(Output("Y", T, "Equal to X."),),
    attributes=(
        Attribute("col", "int", 0, "The slot in the fetched list.", minimum=0, maximum=65535),
        Attribute("data_type", "int", None, "An ONNX element type that X must have."),
        Attribute("dims", "ints", None, "A shape that X must have; -1 matches any size.", minimum=-1),
    ),
    rule=_shapes,
)
