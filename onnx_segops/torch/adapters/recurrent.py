"""``LSTM``, ``GRU`` and ``RNN``, on packed or padded input, as ONNX's operators of those names."""

import warnings
from typing import Any

import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from onnx_segops.torch import ragged
from onnx_segops.torch.adapters.packed_sequences import lengths_of, time_first
from onnx_segops.torch.registry import replaces, translates
from onnx_segops.torch.translations.nodes import Value, op, sizes, vector

# By the module's mode: torch's gates in ONNX's order.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN_TANH": (0,), "RNN_RELU": (0,)}


@replaces(*(f"torch.nn.modules.rnn:{name}.forward" for name in ("LSTM", "GRU", "RNN")))
def _forward(original: Any, module: nn.RNNBase, input: Any, hx: Any = None) -> Any:
    is_packed = isinstance(input, PackedSequence)
    if torch.compiler.is_dynamo_compiling() or (not is_packed and input.ndim not in (2, 3)):
        return original(module, input, hx)
    states = [] if hx is None else list(hx) if module.mode == "LSTM" else [hx]
    if is_packed:
        lengths = lengths_of(input)
        if input.sorted_indices is not None:
            states = [state.index_select(1, input.sorted_indices) for state in states]
        output, states = _layers(module, time_first(input, lengths), lengths, states)
        if input.unsorted_indices is not None:
            states = [state.index_select(1, input.unsorted_indices) for state in states]
        output = input._replace(data=ragged.unpadded(output, input.batch_sizes, input.data.shape[0]))
    elif input.ndim == 2:
        output, states = _layers(module, input[:, None], None, [state[:, None] for state in states])
        output, states = output[:, 0], [state[:, 0] for state in states]
    else:
        output, states = _layers(module, input.transpose(0, int(module.batch_first)), None, states)
        output = output.transpose(0, int(module.batch_first))
    return output, (tuple(states) if module.mode == "LSTM" else states[0])


def _layers(
    module: nn.RNNBase, x: Tensor, lengths: Tensor | None, states: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """``x`` is [steps, sequences, features], and each state [layers × directions, sequences, width]."""
    module.check_input(x, None)
    dtype, directions = x.dtype, 1 + module.bidirectional
    if dtype == torch.float64:
        warnings.warn(f"{module.mode} is computed in float32: onnxruntime has none for float64", stacklevel=2)
    widths = [module.proj_size or module.hidden_size, module.hidden_size][: 1 + (module.mode == "LSTM")]
    for state, width in zip(states, widths, strict=False):
        module.check_hidden_size(state, (module.num_layers * directions, x.shape[1], width))
    x, finals = x.float(), []
    for layer in range(module.num_layers):
        if layer and module.training and module.dropout:
            x = F.dropout(x, module.dropout)
        starts = [state[layer * directions : (layer + 1) * directions].float() for state in states]
        x, *ends = _layer(module, layer, x, lengths, starts)
        finals.append(ends)
    return x.to(dtype), [torch.cat(parts).to(dtype) for parts in zip(*finals, strict=True)]


def _layer(
    module: nn.RNNBase, layer: int, x: Tensor, lengths: Tensor | None, starts: list[Tensor]
) -> list[Tensor]:
    """The output, then the final states."""
    suffixes = ("", "_reverse")[: 1 + module.bidirectional]

    def stacked(name: str) -> Tensor:
        return torch.stack([getattr(module, f"{name}_l{layer}{suffix}") for suffix in suffixes]).float()

    def by_gate(weights: Tensor) -> Tensor:
        width = module.hidden_size
        return torch.cat([weights[:, k * width : (k + 1) * width] for k in _GATES[module.mode]], 1)

    w, r = by_gate(stacked("weight_ih")), by_gate(stacked("weight_hh"))
    bias = torch.cat([by_gate(stacked(name)) for name in ("bias_ih", "bias_hh")], 1) if module.bias else None
    h, c = [*starts, None, None][:2]
    if module.proj_size:  # ONNX has no projection. So the state is kept before it, and ``r`` applies it.
        projection = stacked("weight_hr")
        if h is not None:
            x, w = _with_first_state(x, w, r, h, lengths)
        r, h = r @ projection, None
    y, *ends = _recurrence(x, w, r, bias, lengths, h, c, module.mode)
    if module.proj_size:
        y, ends[0] = y @ projection.transpose(1, 2), ends[0] @ projection.transpose(1, 2)
    return [torch.cat(y.unbind(1), 2), *ends]


def _with_first_state(
    x: Tensor, w: Tensor, r: Tensor, h: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Gives a projected state as further features, which are zero but in each direction's first step."""
    steps = torch.arange(x.shape[0], device=x.device)[:, None]
    firsts = (steps == 0, steps == (x.shape[0] if lengths is None else lengths) - 1)
    features = [
        torch.where(first[..., None], state, 0) for first, state in zip(firsts, h.unbind(), strict=False)
    ]
    own = torch.eye(len(features), device=x.device)
    return torch.cat([x, *features], 2), torch.cat(
        [w, *(r * mask[:, None, None] for mask in own.unbind())], 2
    )


@torch.library.custom_op("segops_export::recurrence", mutates_args=())
def _recurrence(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    mode: str,
) -> list[Tensor]:
    """ONNX's operator, with its inputs and outputs. The body serves calls of the traced program."""
    results = _zeros(x, w, r, bias, lengths, h, c, mode)
    y, *states = results
    for state, start in zip(states, (h, c), strict=False):
        state += 0 if start is None else start
    for k in range(len(w)):
        b_in, b_hidden = (None, None) if bias is None else bias[k].chunk(2)
        for step in reversed(range(len(x))) if k else range(len(x)):
            live = slice(None) if lengths is None else lengths > step
            before = [state[k, live] for state in states]
            after = _cell(
                mode, F.linear(x[step, live], w[k], b_in), F.linear(before[0], r[k], b_hidden), *before
            )
            for state, new in zip((y[step], *states), (after[0], *after), strict=True):
                state[k, live] = new
    return results


def _cell(mode: str, given: Tensor, kept: Tensor, h: Tensor, c: Any = None) -> list[Tensor]:
    if mode == "LSTM":
        i, o, f, new = (given + kept).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * new.tanh()
        return [o.sigmoid() * c.tanh(), c]
    if mode == "GRU":
        update, reset, _ = (given + kept).sigmoid().chunk(3, 1)
        return [(given.chunk(3, 1)[2] + reset * kept.chunk(3, 1)[2]).tanh().lerp(h, update)]
    return [(given + kept).tanh() if mode == "RNN_TANH" else (given + kept).relu()]


@_recurrence.register_fake
def _zeros(
    x: Tensor, w: Tensor, r: Tensor, bias: Any, lengths: Any, h: Any, c: Any, mode: str
) -> list[Tensor]:
    state = (r.shape[0], x.shape[1], r.shape[2])
    return [x.new_zeros(x.shape[0], *state), *(x.new_zeros(state) for _ in range(1 + (mode == "LSTM")))]


@translates("segops_export::recurrence")
def _translated(
    x: Value, w: Value, r: Value, bias: Value, lengths: Value, h: Value, c: Value, mode: str
) -> list[Value]:
    """onnxruntime's kernels need a step and a sequence, so an empty axis gets one for the time being."""
    directions, _, width = r.shape
    steps, count = sizes(x, 0, 1), sizes(x, 1, 2)
    more_steps, more = (op.Sub(1, op.Min(size, vector(1))) for size in (steps, count))
    x = _grown(x, more_steps, more, 0)
    h, c = (state if state is None else _grown(state, 0, more, 0) for state in (h, c))
    if lengths is not None:
        lengths = op.Cast(op.Concat(lengths, op.Expand(1, more), axis=0), to=ir.DataType.INT32)
    given = {"hidden_size": width, "direction": "forward" if directions == 1 else "bidirectional"}
    if mode == "LSTM":
        y, *ends = op.LSTM(x, w, r, bias, lengths, h, c, **given)
    elif mode == "GRU":
        y, *ends = op.GRU(x, w, r, bias, lengths, h, linear_before_reset=1, **given)
    else:
        activations = [mode.removeprefix("RNN_").title()] * directions
        y, *ends = op.RNN(x, w, r, bias, lengths, h, activations=activations, **given)
    return [op.Slice(y, [0, 0], vector(steps, count), [0, 2]), *(op.Slice(s, [0], count, [1]) for s in ends)]


def _grown(value: Value, *more: Any) -> Value:
    return op.Pad(value, vector(0, 0, 0, *more))
