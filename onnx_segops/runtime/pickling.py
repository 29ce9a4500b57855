"""What it takes to open a session again in another process."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from onnx_segops.graph.external import external_files, folder_at, follow_links, load_external_data
from onnx_segops.graph.files import read_model
from onnx_segops.graph.formats import parse_text, text_format_of
from onnx_segops.kernels.limits import LIMIT_ENTRY
from onnx_segops.runtime.loading.opening import Arguments, Prepared
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY, config_entry

# More external data than this stays on disk. A protobuf cannot pass 2 GiB, and each worker would hold a copy.
_LARGEST_CARRIED = 1 << 30

_KEYWORDS = ("providers", "provider_options", "backend", "device_id")

# Left out: where to save the optimized model, which every copy would write at once.
_PROPERTIES = """
    enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse enable_profiling execution_mode execution_order
    graph_optimization_level inter_op_num_threads intra_op_num_threads log_severity_level log_verbosity_level
    logid profile_file_prefix use_deterministic_compute use_per_session_threads
"""

# Python cannot list a session's config entries, only ask for one by name. These are the ones that bear on
# how a model runs. Thread affinities are left out, since they would put every copy on the same cores.
_ENTRIES = f"""
    {LIMIT_ENTRY} segops.instruction_set segops.cuda_unchecked
    mlas.enable_gemm_fastmath_arm64_bfloat16 mlas.use_lut_gemm
    optimization.disable_specified_optimizers optimization.enable_cast_chain_elimination
    optimization.enable_gelu_approximation optimization.minimal_build_optimizations
    session.allow_released_opsets_only session.disable_aot_function_inlining session.disable_cpu_ep_fallback
    session.disable_double_qdq_remover session.disable_prepacking session.disable_quant_qdq
    session.dynamic_block_base session.enable_quant_qdq_cleanup session.force_spinning_stop
    session.graph_optimizations_loop_level session.inter_op.allow_spinning session.intra_op.allow_spinning
    session.load_model_format session.qdq_matmulnbits_accuracy_level session.qdqisint8allowed
    session.set_denormal_as_zero session.strict_shape_type_inference
    session.use_device_allocator_for_initializers session.use_env_allocators session.x64quantprecision
"""


@dataclass(frozen=True)
class Recipe:
    """Saved pickles hold these fields, and the names of this class and of ``reopen``."""

    model: bytes
    properties: dict[str, Any]
    entries: dict[str, str]
    keywords: dict[str, Any]


def record(arguments: Arguments, prepared: Prepared, options: ort.SessionOptions) -> Recipe:
    """The model travels by value, so that the copy depends on no file.

    ``options`` are the session's copy.
    """
    source = arguments.source
    if arguments.is_stale:
        raise pickle.PicklingError(
            f"cannot pickle the session: {source!r} was changed or removed after it was opened"
        )
    keywords = {name: getattr(arguments, name) for name in _KEYWORDS} | arguments.others
    properties = {name: getattr(options, name) for name in _PROPERTIES.split() if hasattr(options, name)}
    entries = {key: value for key in _ENTRIES.split() if (value := config_entry(options, key)) is not None}
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    if name := text_format_of(source):
        data = parse_text(data, name, repr(source)).SerializeToString()
    if prepared.data_files:
        model, place = read_model(data), prepared.place or Path.cwd()
        if len(data) + _size_of(folder_at(place), prepared.data_files) > _LARGEST_CARRIED:
            entries[EXTERNAL_DATA_ENTRY] = follow_links(model, place)
        else:
            load_external_data(model, place)
        data = model.SerializeToString()
    return Recipe(data, properties, entries, keywords)


def reopen(make: Callable[..., Any], recipe: Recipe) -> Any:
    options = ort.SessionOptions()
    for name, value in recipe.properties.items():
        setattr(options, name, value)
    for key, value in recipe.entries.items():
        options.add_session_config_entry(key, value)
    try:
        return make(recipe.model, options, **recipe.keywords)
    except Exception:
        if folder := recipe.entries.get(EXTERNAL_DATA_ENTRY):  # Names a missing file, if that is the cause.
            _size_of(Path(folder), external_files(read_model(recipe.model)))
        raise


def _size_of(folder: Path, files: set[str]) -> int:
    for name in files:
        if not (folder / name).is_file():
            raise FileNotFoundError(f"a copy of the session needs the model's weights in '{folder / name}'")
    return sum((folder / name).stat().st_size for name in files)
