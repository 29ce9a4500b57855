"""Models that repeat one block any number of times, each of which strains another part of the passes."""

import re
from dataclasses import dataclass

import onnx

from onnx_segops.graph.graphs import model_nodes

_INPUTS = "float[N, 4] h0, int64[E] source, int64[E] index, float[E, 4] x, int64[K] offsets, bool flag"
_CONSTANTS = """int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[1] last = {-1},
    int64[1] four = {4}, int64[1] far = {9223372036854775807}, float f0 = {0}, float f1 = {1},
    float least = {-inf}, bool yes = {1}"""
_SHARED = "rows = Unsqueeze(index, last) size = Shape(x) wide = Expand(rows, size)"
_ADD = 'ScatterND<reduction = "add">'


@dataclass(frozen=True)
class Family:
    """``block`` makes ``after`` from ``before``. A name that ends in ``_`` is the block's own."""

    block: str
    function: str = ""
    opset: int = 18

    def with_blocks(self, count: int) -> onnx.ModelProto:
        def repeated(text: str) -> str:
            return "\n".join(
                re.sub(r"_\b", f"_{k}", text).replace("before", f"h{k}").replace("after", f"h{k + 1}")
                for k in range(count)
            )

        return onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": {self.opset}, "ai.segops": 1, "local": 1]>
            scaled ({_INPUTS}) => (float[A, 4] y) <{_CONSTANTS}> {{
                {_SHARED} {repeated(self.block)} y = Neg(h{count})
            }}
            {repeated(self.function)}""")

    def with_nodes(self, count: int) -> onnx.ModelProto:
        """About that many nodes, those of subgraphs and functions included."""
        one, two = (sum(1 for _ in model_nodes(self.with_blocks(blocks))) for blocks in (1, 2))
        return self.with_blocks(max(1, count // (two - one)))


FAMILIES = {
    "attention layers": Family(
        f"""full_ = Shape(before) zeros_ = Expand(f0, full_) low_ = Expand(least, full_)
        m_ = Gather(before, source) peak_ = ScatterElements<reduction = "max">(low_, wide, m_)
        peaks_ = Gather(peak_, index) d_ = Sub(m_, peaks_) e_ = Exp(d_) total_ = {_ADD}(zeros_, rows, e_)
        totals_ = Gather(total_, index) w_ = Div(e_, totals_) sent_ = Mul(m_, w_)
        after = {_ADD}(zeros_, rows, sent_)"""
    ),
    "scatters into each other": Family(f"m_ = Gather(x, source) after = {_ADD}(before, rows, m_)"),
    "squares": Family(
        f"after = Mul(before, before) unused_ = {_ADD}(h0, rows, after) kept_ = local.Op(unused_)"
    ),
    "growing sizes": Family(
        f"""cut_ = Slice(before, second, far) some_ = Compress<axis = 0>(cut_, yes)
        joined_ = Concat<axis = 0>(cut_, some_) n_ = Shape(joined_) zeros_ = Expand(f0, n_)
        sums_ = {_ADD}(zeros_, rows, x) after = Add(sums_, before)"""
    ),
    "merges": Family(
        f"""ids_ = Cast<to = 7>(before) keys_ = ReduceMax<keepdims = 0>(ids_, last)
        distinct_, at_, inverse_ = Unique(keys_) u_ = Shape(distinct_) full_ = Concat<axis = 0>(u_, four)
        zeros_ = Expand(f0, full_) to_ = Unsqueeze(inverse_, last) after = {_ADD}(zeros_, to_, before)"""
    ),
    "branches": Family(
        f"""after = If(flag) <else_branch = no_ () => (float[N, 4] b_) {{ b_ = Neg(before) }},
        then_branch = yes_ () => (float[N, 4] a_) {{
            to_ = Unsqueeze(source, last) m_ = Neg(x) a_ = {_ADD}(before, to_, m_) }}>"""
    ),
    "decided branches": Family(
        f"""width_ = Shape<start = 1>(before) fits_ = Equal(width_, four)
        after = If(fits_) <else_branch = no_ () => (b_) {{ b_ = Unsqueeze(before, first) }},
        then_branch = yes_ () => (a_) {{ a_ = {_ADD}(before, rows, x) }}>"""
    ),
    "bag loops": Family(
        """count_ = Size(offsets) turns_ = Sub(count_, one)
        after = Loop(turns_, yes) <body = turn_ (int64 i_, bool go_) => (bool on_, float[4] row_) {
            at_ = Unsqueeze(i_, first) next_ = Add(at_, one) start_ = Gather(offsets, at_)
            end_ = Gather(offsets, next_) ids_ = Slice(source, start_, end_) m_ = Gather(before, ids_)
            row_ = ReduceSum<keepdims = 0>(m_, first) on_ = Identity(go_) }>"""
    ),
    "many tables": Family(
        """a_ = ai.segops.EmbeddingBag(h0, source, offsets) b_ = ai.segops.EmbeddingBag(x, index, offsets)
        c_ = ai.segops.EmbeddingBag(h0, index, offsets) both_ = Concat<axis = 1>(a_, b_)
        sum_ = ReduceSum(both_) scaled_ = Mul(c_, sum_) after = Add(before, scaled_)"""
    ),
    "functions": Family(
        "after = local.Layer_(before, rows, x)",
        f"""<domain: "local", opset_import: ["": 18]> Layer_ (h, to, m) => (y) {{
            a = Relu(h) b = Neg(m) c = {_ADD}(a, to, b) y = Tanh(c) }}""",
    ),
    "our operators, opset 13": Family(
        """a_ = Relu(before) b_ = Neg(a_) c_ = Abs(b_) d_ = Tanh(c_)
        after = ai.segops.GatherScatterReduce(d_, source, index, , before)""",
        opset=13,
    ),
}
