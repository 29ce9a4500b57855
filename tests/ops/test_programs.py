"""What the corpus does not show of MessagePassing: its parsers agree, its accuracy, and long segments."""

import math
import random

import numpy as np
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import kernels, models
from onnx_segops.schemas import program as language
from tests.support import message_refusals, random_programs
from tests.support.case import Case
from tests.support.graphs import parse
from tests.support.known_answers import f, i
from tests.support.message_answers import ATTENTION, GCN, PNA
from tests.support.program_text import grouped, i32, program
from tests.support.random_cases import Draw
from tests.support.runners import BACKENDS, RUNNERS, run_numpy, session, stock_session

COMPILED = [name for name in RUNNERS if name not in ("reference", "python")]
NAMES = [*language.LOADS, *language.ELEMENTWISE, *language.REDUCTIONS, *language.FOLDS]
NAMES += ["number", "count", "spread", "columns", "concat", "matmul", "output"]
WORDS = [
    "=",
    "%",
    "$",
    "%00",
    "$257",
    "0",
    "1",
    "4096",
    "4097",
    "0000000001",
    "0..1",
    "1..",
    "0*2",
    "*",
    "0..1*2",
]
WORDS += [
    "-1",
    "+1",
    "1.",
    ".5",
    "1e-45",
    "1e100",
    "1E3",
    "-inf",
    "-nan",
    "nan",
    "1_0",
    "version",
    "\n",
    "\x0c",
    "é",
]


def random_text(seed):
    return random_programs.message_passing(Draw(seed, 300))[2]["program"]


def test_random_programs_have_every_instruction():
    programs = [language.parse(random_text(seed)) for seed in range(30)]
    assert {step.name for found in programs for step in found.instructions} | {"output"} == set(NAMES)


def mutated(rng, text):
    for _ in range(rng.choice([1, 1, 2])):
        lines = [line.split(" ") for line in text.split("\n")]
        words = rng.choice(lines)
        at, kind = rng.randrange(len(words)), rng.randrange(7)
        if kind < 4:
            new = rng.choice(
                [rng.choice(WORDS), rng.choice(NAMES), f"%{rng.randrange(9)}", str(rng.randrange(9))]
            )
            words[at : at + (kind > 0)] = [new]
        elif kind == 4:
            words[at:] = words[at + rng.choice([1, 9]) :] or [""]
        elif kind == 5:
            cut = rng.randrange(len(words[at]) + 1)
            words[at] = (
                words[at][:cut] + rng.choice("0123456789.*-e%$= \t\r") + words[at][cut + rng.randrange(2) :]
            )
        else:
            lines.insert(rng.randrange(len(lines)), words)
        text = "\n".join(map(" ".join, lines))
    return text


@pytest.mark.parametrize(
    "count",
    [40, pytest.param(400, marks=pytest.mark.slow), pytest.param(20_000, marks=pytest.mark.exhaustive)],
)
def test_the_parsers_agree_on_mutated_text(count):
    rng, texts, accepted = random.Random(count), [GCN, ATTENTION, PNA, *map(random_text, range(8))], 0
    for _ in range(count):
        text = mutated(rng, rng.choice(texts))
        model = Case("text", "MessagePassing", [None, None, None, f([0])], {"program": text}).model()
        try:
            language.parse(text)
        except segops.InvalidInputError as error:
            with pytest.raises(ort.capi.onnxruntime_pybind11_state.RuntimeException) as caught:
                stock_session(model)
            assert str(error) in str(caught.value)
        else:
            stock_session(model)
            accepted += 1
    assert 0 < accepted < count / 2


EXACT = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("runner", COMPILED)
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("count", [2**16, pytest.param(2**22, marks=pytest.mark.exhaustive)])
def test_functions_are_within_4_ulps_over_all_of_float32(count, name, runner):
    rng = np.random.default_rng(0)
    anywhere = (np.arange(count) * (2**32 // count) + rng.integers(2**32 // count, size=count)).astype(
        np.uint32
    )
    x = np.concatenate([anywhere.view(np.float32), *(f(rng.uniform(-k, k, count // 2)) for k in (4, 110))])
    text = program(f"segment $0 64; {name} %0; output %1 64")
    (found,) = RUNNERS[runner](
        Case(name, "MessagePassing", [*[None] * 3, x.reshape(-1, 64)], {"program": text})
    )
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        rounded, found = exact.astype(np.float32), found.ravel()
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    assert (abs(found[is_finite] - exact[is_finite]) / np.spacing(abs(rounded[is_finite]))).max() <= 4


@pytest.mark.parametrize("runner", COMPILED)
def test_sums_keep_their_accuracy(runner):
    """In float32, every term after a segment's first would be lost."""
    offsets = np.cumsum([0, 100, 256, 512, 2000, 100_000])
    sources = np.ones(offsets[-1], np.int32)
    sources[offsets[:-1]] = 0
    text, table = program("source $0 1 0; sum %0; output %1"), f([1, 2**-24])
    (found,) = RUNNERS[runner](
        Case("sums", "MessagePassing", [offsets, None, sources, table], {"program": text})
    )
    np.testing.assert_allclose(found, 1 + (np.diff(offsets) - 1) * 2.0**-24, 1e-5)


@pytest.mark.parametrize("text", [ATTENTION, PNA], ids=["attention", "pna"])
def test_hubs_among_short_segments(text):
    rng = np.random.default_rng(0)
    lengths = [0, 3, 5000, 513, 0, 2049, 2048, 512, *rng.integers(20, size=300), 130, 4100]
    index = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    graph = grouped(index, rng.integers(50, size=len(index)), len(lengths))
    tensors = [f(rng.standard_normal((rows, 6))) for rows in (50, len(index if text == PNA else lengths))]
    case = Case(
        "hubs", "MessagePassing", [*graph, *tensors], {"program": text}, num_outputs=text.count("output")
    )
    case.outputs = run_numpy(case)
    for name in COMPILED:
        alone = RUNNERS[name](case)
        case.check(alone)
        assert [a.tobytes() for a in alone] == [a.tobytes() for a in RUNNERS[name](case, threads=3)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_both_operators_agree_with_the_scatters(backend):
    """Without the order, the sources are sorted in its place."""
    model = parse(f"""g (int64[E] index, int64[E] source, float[V, 2] x) => (float[?, 2] y)
        <int64 n = {{40}}> {{
        segments, "", sources = ai.segops.GroupEdges(index, n, source, n)
        total, y = ai.segops.MessagePassing<
            program = "{program("source $0 2 0; sum %0; max %0; output %1 2; output %2 2")}"
        >(segments, "", sources, x)
    }}""")
    next(opset for opset in model.opset_import if opset.domain == segops.DOMAIN).version = 2
    rng = np.random.default_rng(0)
    (index, source), x = rng.integers(40, size=(2, 150)), f(rng.standard_normal((40, 2)))
    (found,) = session(model, backend).run(None, {"index": index, "source": source, "x": x})
    np.testing.assert_array_equal(found, kernels.gather_scatter_reduce(x, source, index, 40, reduction="max"))


def run_bound(case):
    s = session(case.model())
    binding = s.io_binding()
    for name, array in case.feeds.items():
        binding.bind_cpu_input(name, array)
    for output in s.get_outputs():
        binding.bind_output(output.name)
    s.run_with_iobinding(binding)


def test_refusals_keep_their_type_through_a_binding():
    for case in message_refusals.CASES:
        with pytest.raises(segops.InvalidInputError) as caught:
            run_bound(case)
        assert case.error in str(caught.value)


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_onnxruntime_would_refuse_in_its_own_words(backend):
    inputs, attrs = [*[None] * 3, f([1]), np.float16([1])], {"program": program("segment $0 1; output %0")}
    with pytest.raises(segops.InvalidInputError, match="has type float16, expected float32"):
        session(Case("mixed", "MessagePassing", inputs, attrs).model(), backend)
    with pytest.raises(segops.InvalidInputError, match="attribute program is missing"):
        session(Case("bare", "MessagePassing", inputs[:4]).model(), backend)


def test_the_builder_takes_its_inputs_from_the_program():
    s = session(models.message_passing(program=PNA))
    feeds = {"segments": i([0, 1]), "order": i32([0]), "sources": i32([0])}
    feeds |= {"tensors[0]": np.ones((1, 6), np.float32), "tensors[1]": np.ones((1, 6), np.float32)}
    assert s.run(["result_0"], feeds)[0][0, :, 0].tolist() == [2, 0, 2, 2]
