from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Dim, Shape, differ, fresh
from onnx_segops.schemas.signature import Attribute, Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import ANY, INT64_MAX

T = data_type(ANY)


def _shapes(call: Call) -> list[Shape | None]:
    x, num, sections = call.inputs["X"], call.attrs["num"], call.attrs["sections"]
    rows = x.dim(0)
    if not num and not sections:
        raise InvalidInputError("has neither num nor sections, expected one of them")
    parts = num or len(sections)
    if call.num_outputs not in (None, parts):
        source = "num" if num else "the length of sections"
        raise InvalidInputError(f"has {call.num_outputs} outputs, expected {parts} ({source})")

    if num:
        if isinstance(rows, int) and rows % num:
            raise InvalidInputError(f"X has {rows} rows, expected a multiple of {num} (num)")
        each: Dim = rows // num if isinstance(rows, int) else rows if num == 1 else fresh()
        return [x.with_leading(each)] * num

    for position, section in enumerate(sections):
        if section < 0:
            raise InvalidInputError(f"attribute sections[{position}] is {section}, expected at least 0")
    if sum(sections) > INT64_MAX:
        raise InvalidInputError(f"attribute sections sums to more than {INT64_MAX}")
    if differ(rows, sum(sections)):
        raise InvalidInputError(f"X has {rows} rows, expected {sum(sections)} (the sum of sections)")
    return [x.with_leading(section) for section in sections]


SIGNATURE = Signature(
    "SplitByRef",
    "Splits a tensor along axis 0.\n\n"
    "Through `onnx_segops.InferenceSession.run` nothing is copied when X is a graph input (the parts are "
    "views of the caller's array, also for their consumers in the graph) or when the parts are only graph "
    "outputs (they are views of one buffer). Elsewhere onnxruntime has no safe way to alias a tensor at an "
    "offset, so the kernel copies once.",
    inputs=(Input("X", T, "The tensor to split.", rank=(1, None)),),
    outputs=(Output("parts", T, "One output per part.", variadic=True),),
    attributes=(
        Attribute(
            "num",
            "int",
            0,
            "If above 0, the number of equal parts. It must divide the row count, and wins over `sections`.",
            minimum=0,
        ),
        Attribute("sections", "ints", None, "The rows of each part, 0 allowed. They sum to the row count."),
    ),
    rule=_shapes,
)
