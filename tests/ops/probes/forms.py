def probe_scale(call):
    op, x = call.op, call.inputs["X"]
    factor, shift = (call.number(call.attrs[name], "X") for name in ("factor", "shift"))
    position = op.Add(op.Range(0, op.Size(x), 1), call.inputs.get("first", 0))
    return op.Add(op.Mul(x, factor), shift), position


def probe_sum(call):
    op, total, tables = call.op, call.inputs["start"], call.variadic("tables")
    if "extra" in call.inputs:
        total = op.Add(total, call.inputs["extra"])
    for name, weight, sign in zip(
        tables, call.attrs["weights"], call.attrs["signs"].ljust(len(tables)), strict=False
    ):
        term = op.Mul(op.CastLike(call.inputs[name], call.inputs["start"]), call.number(weight, "start"))
        total = op.Sub(total, term) if sign == "-" else op.Add(total, term)
    return total


def probe_reverse(call):
    return [call.op.Identity(call.inputs[name]) for name in ("X", *call.variadic("parts")[::-1])]
