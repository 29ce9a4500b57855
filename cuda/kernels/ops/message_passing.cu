// One launch: its first blocks check the input, and the others run the program. See program/machine.h.
#include <algorithm>

#include "kernels/checking.h"
#include "kernels/program/machine.h"

namespace segops::cuda {
namespace {

constexpr int kProgramBlocks = 3;  // Per multiprocessor.

// Code travels among a launch's parameters, which a captured graph keeps, and which hold 4 KB.
struct CodePart {
  static constexpr int kWords = 448;

  uint64_t words[kWords];
};

// The checks that a Checker does not make.
struct EdgeChecks {
  int blocks;
  FaultRecord *sources, *cover;
  unsigned* taken;  // A bit for each edge.
};

struct ProgramLaunch {
  Checker checker;
  EdgeChecks checks;
  program::Job job;
  const uint64_t* long_code;  // Null if `code` is all of it.
  CodePart code;
};
static_assert(sizeof(ProgramLaunch) <= 4096);

SEGOPS_DEVICE void check_edges(const EdgeChecks& checks, const program::Job& job, const uint64_t* code,
                               int block) {
  const auto* rows = reinterpret_cast<const program::SourceRow*>(
      reinterpret_cast<const program::Step*>(code) + job.layout.stage_ends[program::kAfterEdges]);
  const Runs& runs = job.runs;
  int64_t found = INT64_MAX;
  SEGOPS_ROLLED for (int k = 0; k < job.layout.source_rows && found == INT64_MAX; ++k) {
    ValueCheck rule{Indices(job.sources), runs.rows, 0, rows[k].limit - 1};
    rule.blocks = checks.blocks;
    found = first_fault(rule, job.sources + rows[k].start, block);
    if (found != INT64_MAX) found += rows[k].start;
  }
  report_first(checks.sources, block, found, [&](int64_t p) { return Fault{p, job.sources[p], 0}; });
  if (!checks.cover) return;
  bool is_bad = runs[0] != 0 || runs[runs.count] != runs.rows;
  for (int64_t p = block * kBlock + threadIdx.x; p < runs.rows; p += checks.blocks * kBlock) {
    const int32_t edge = job.order[p];
    if (edge >= 0 && edge < runs.rows)
      is_bad |= atomicOr(checks.taken + edge / 32, 1u << edge % 32) >> edge % 32 & 1;
  }
  if (__syncthreads_or(is_bad) && threadIdx.x == 0) report(checks.cover, block, {});
}

SEGOPS_KERNEL_OF(kProgramBlocks) program_kernel(const __grid_constant__ ProgramLaunch launch) {
  if (run_checks(launch.checker)) return;
  const uint64_t* code = launch.long_code ? launch.long_code : launch.code.words;
  const int block = blockIdx.x - launch.checker.blocks(), checking = launch.checks.blocks;
  if (block < checking) return check_edges(launch.checks, launch.job, code, block);
  __shared__ program::Batch batch;
  __shared__ float workspace[program::kSharedFloats];
  program::Machine(launch.job, code, batch, workspace, block - checking)
      .run(gridDim.x - launch.checker.blocks() - checking);
}

SEGOPS_KERNEL write_code_kernel(const __grid_constant__ CodePart part, int count, uint64_t* to) {
  for (int k = threadIdx.x; k < count; k += kBlock) to[k] = part.words[k];
}

// A copy from the host could wait, and a graph would read its source again at each replay.
void send_code(Context& context, const std::vector<uint64_t>& words, ProgramLaunch& launch) {
  const int size = static_cast<int>(words.size());
  uint64_t* on_device = size > CodePart::kWords ? context.scratch<uint64_t>(size) : nullptr;
  for (int first = 0; first < size; first += CodePart::kWords) {
    const int count = lesser(size - first, CodePart::kWords);
    std::copy_n(&words[first], count, launch.code.words);
    if (on_device) launch_blocks(context.stream, write_code_kernel, 1, launch.code, count, on_device + first);
  }
  launch.long_code = on_device;
}

EdgeChecks add_checks(Context& context, const MessagePlan& plan) {
  EdgeChecks checks{};
  if (plan.segments) check_segments(context, *plan.segments);
  if (plan.edges <= 0) return checks;
  if (!plan.source_rules.empty()) {
    checks.sources = context.add_check([rules = plan.source_rules, tensor = *plan.source_rules.back()->tensor,
                                        edges = plan.edges](const Fault& fault) mutable {
      IndexRule& rule = *rules[fault.position / edges];
      rule.tensor = &tensor;
      rule.refuse(fault.position, fault.value);
    });
  }
  if (plan.order_rule) check_indices(context, *plan.order_rule);
  if (plan.must_cover_edges)
    checks.cover = context.add_check([](const Fault&) { MessagePlan::refuse_cover(); });
  checks.blocks = checks.sources || checks.cover ? checking_blocks(plan.edges) : 0;
  return checks;
}

// The windows bear on the order of additions, so they follow from the program and the shapes alone.
void choose_windows(program::Job& job) {
  constexpr int64_t kLeastTiles = 8, kLeastWindow = 256, kMostWindows = 1024, kMostTotals = 1 << 22;
  const int64_t edges = job.layout.has_edges() ? job.runs.rows : 0;
  const int64_t most = lesser(kMostWindows, kMostTotals / greater(job.layout.totals_width, 1));
  job.window = std::max({kLeastWindow, kLeastTiles * job.layout.tile_edges, ceil_div(edges, most)});
  job.windows = edges > job.window ? static_cast<int>(ceil_div(edges, job.window)) : 0;
}

void prepare_counters(Context& context, ProgramLaunch& launch) {
  program::Job& job = launch.job;
  if (!job.windows && !launch.checks.cover) return;
  const int64_t bits = launch.checks.cover ? ceil_div<int64_t>(job.runs.rows, 32) : 0;
  const int64_t count = 2 + job.layout.passes + 2 * job.windows + bits;
  unsigned* counters = context.scratch<unsigned>(count);
  context.clear(counters, count * sizeof(unsigned));
  job.tickets = reinterpret_cast<unsigned long long*>(counters);
  job.finished = counters + 2;
  job.arrived = job.finished + job.layout.passes;
  job.is_vacant = job.arrived + job.windows;
  launch.checks.taken = job.is_vacant + job.windows;
}

}  // namespace

void run(const MessagePassing& op, Context& context) {
  constexpr int64_t kMostScratchFloats = 1 << 25;
  const MessagePlan plan(op, context.call);
  ProgramLaunch launch{};
  launch.checks = add_checks(context, plan);
  std::vector<void*> outputs;
  for (const Program::Result& result : op.program.results) {
    outputs.push_back(context.call.output(outputs.size(), plan.shape_of(result)));
  }
  const int resident = kProgramBlocks * context.device.multiprocessors;
  const program::Code code(plan, outputs, resident);
  const program::Layout& layout = code.layout;

  program::Job& job = launch.job;
  job.layout = layout, job.type = plan.tensors->type, job.order = plan.order, job.sources = plan.sources;
  job.runs = plan.segments ? given_runs(*plan.segments) : Runs::equal(plan.count, 0);
  if (job.runs.rows == SegmentsPlan::kAnyRows) job.runs.rows = INT64_MAX;
  choose_windows(job);
  const int64_t global_floats = layout.workspace > program::kSharedFloats ? layout.workspace : 0;
  const int64_t affordable =
      greater<int64_t>(1, kMostScratchFloats / (1 + global_floats + 2 * layout.totals_width));
  const int64_t blocks = std::min({job.tasks(), int64_t{resident}, affordable});
  job.workspaces = context.scratch<float>(blocks * global_floats);
  job.totals = context.scratch<double>((job.windows + blocks) * layout.totals_width);
  prepare_counters(context, launch);
  send_code(context, code.words, launch);
  launch.checker = context.take_checker();
  launch_blocks(context.stream, program_kernel, launch.checker.blocks() + launch.checks.blocks + blocks,
                launch);
}

}  // namespace segops::cuda
