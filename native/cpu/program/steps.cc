// Turns a program's instructions into steps: which are joined, in which stage each runs, and where it writes.
#include "cpu/program/steps.h"

#include <algorithm>
#include <array>

namespace segops::cpu::SEGOPS_ISA::program {
namespace {

// What a tile's values should take, and may take. Tiles that fit the first-level cache are slower: they are
// too short to repay the start of each loop.
constexpr int64_t kTileBytes = 64 << 10, kMostBytes = 512 << 10;
// A fold reads up to a square of lanes past a register. The odd line keeps registers out of each other's
// sets.
constexpr int64_t kSpareFloats = kFloats * kFloats + kLineBytes / sizeof(float);
constexpr int kNarrowestPacked = 64, kFewestPacked = 128;

int whole_vectors(int width) { return ceil_div(width, kFloats) * kFloats; }

int stride_of(int width) {
  int stride = 1;
  while (stride < lesser(width, kFloats)) stride *= 2;
  return greater(stride, width > kFloats ? whole_vectors(width) : 0);
}

float* aligned_floats(Context& context, int64_t count) {
  float* block = context.scratch<float>(count + kLineBytes / sizeof(float));
  return block + -address(block) % kLineBytes / sizeof(float);
}

// A step for each instruction and output, and one that widens each operand of a single column.
std::vector<Step> listed(const Program& program) {
  static const std::array<int, Program::kWidest> kFirstColumn{};
  std::vector<Step> steps;
  steps.reserve(2 * program.instructions.size() + program.results.size());
  int step_of[Program::kMostInstructions], widened[Program::kMostInstructions];
  const auto add = [&](Step step) {
    step.stride = stride_of(step.width);
    step.given_width = step.arity ? steps[step.operands[0]].width : 0;
    steps.push_back(step);
    return static_cast<int>(steps.size()) - 1;
  };
  for (int value = 0; value < static_cast<int>(program.instructions.size()); ++value) {
    const Instruction& instruction = program.instructions[value];
    Step step{instruction.opcode, instruction.level, {}, instruction.width};
    step.instruction = &instruction;
    step.columns = instruction.opcode == Opcode::kColumns ? instruction.columns.data() : nullptr;
    for (; step.arity < instruction.arity; ++step.arity) {
      const int operand = instruction.operands[step.arity];
      int given = step_of[operand];
      if (is_elementwise(step.opcode) && steps[given].width < step.width &&
          steps[given].level != Level::kShared) {
        if (steps[widened[operand]].width != step.width) {
          Step widening{Opcode::kColumns, step.level, {}, step.width, 0, 1, {given}};
          widening.columns = kFirstColumn.data();
          widened[operand] = add(widening);
        }
        given = widened[operand];
      }
      step.operands[step.arity] = given;
    }
    widened[value] = step_of[value] = add(step);
    for (size_t k = 0; k < program.results.size(); ++k) {
      if (program.results[k].value != value) continue;
      add({Opcode::kColumns, step.level, {}, step.width, 0, 1, {step_of[value]}, static_cast<int>(k)});
    }
  }
  return steps;
}

// Null unless the columns of each vector of the result lie within one vector of the operand.
const Window* windows_of(Context& context, const int* columns, int width, bool& is_splat) {
  Window* windows = context.scratch<Window>(ceil_div(width, kFloats));
  is_splat = true;
  for (int first = 0; first < width; first += kFloats) {
    const int count = lesser(kFloats, width - first);
    const auto [least, most] = std::minmax_element(columns + first, columns + first + count);
    if (*most - *least >= kFloats) return nullptr;
    is_splat &= *most == *least;
    Window& window = windows[first / kFloats] = {*least, {}};
    for (int lane = 0; lane < count; ++lane) window.lanes[lane] = columns[first + lane] - *least;
  }
  return windows;
}

// How often each step is read, or 0 if no output needs it.
std::vector<int> count_uses(const std::vector<Step>& steps) {
  std::vector<int> uses(steps.size());
  for (size_t k = steps.size(); k--;) {
    uses[k] += steps[k].result >= 0;
    for (int i = 0; uses[k] && i < steps[k].arity; ++i) ++uses[steps[k].operands[i]];
  }
  return uses;
}

// A sum or a fold takes in the product before it, and a product with a matrix the addition after it.
void join(std::vector<Step>& steps) {
  const std::vector<int> uses = count_uses(steps);
  for (Step& step : steps) {
    if (step.opcode == Opcode::kSum && steps[step.operands[0]].opcode == Opcode::kMul) {
      const Step& product = steps[step.operands[0]];
      int rows = product.operands[0], weight = product.operands[1];
      if (uses[step.operands[0]] > 1 || steps[rows].level != steps[weight].level) continue;
      if (steps[rows].windows) std::swap(rows, weight);
      if (const Step& picked = steps[weight]; picked.windows) {
        step.windows = picked.windows, step.is_splat = picked.is_splat;
        weight = picked.operands[0];
      }
      step.arity = 2, step.operands[0] = rows, step.operands[1] = weight;
    }
    if (step.opcode == Opcode::kFoldSum && step.instruction->step == 1 && uses[step.operands[0]] == 1) {
      const Step& product = steps[step.operands[0]];
      const auto is_whole = [&](int side) { return steps[product.operands[side]].width == product.width; };
      if (product.opcode == Opcode::kMul && is_whole(0) && is_whole(1) && !folds_flat(step, product)) {
        step.arity = 2, step.operands[0] = product.operands[0], step.operands[1] = product.operands[1];
      }
    }
    for (int side = 1; side >= 0 && step.opcode == Opcode::kAdd; --side) {
      const int product = step.operands[side], addend = step.operands[1 - side];
      if (steps[product].opcode != Opcode::kMatmul || steps[product].arity > 1 || uses[product] > 1) continue;
      step = steps[product];
      step.arity = 2, step.operands[1] = addend;
    }
  }
}

// A shared value repeats to fill its last vector.
const float* numbers_of(Context& context, const MessagePlan& plan, const Step& step) {
  const int stride = whole_vectors(step.width);
  const Tensor* tensor = step.opcode == Opcode::kNumber ? nullptr : &plan.tensors[step.instruction->tensor];
  float* numbers = aligned_floats(context, stride + kFloats);
  std::fill_n(numbers, stride + kFloats, tensor ? 0 : step.instruction->number);
  if (!tensor) return numbers;
  with_narrow_float_type(tensor->type, [&](auto element) {
    const auto* from = tensor->as<decltype(element)>();
    for (int k = 0; k < step.width; ++k) numbers[k] = load_one(from + k);
  });
  for (int k = step.stride; k < stride; ++k) numbers[k] = numbers[k - step.stride];
  return numbers;
}

// In place, the rows of a wide matrix fall into few sets of the cache. Many rows repay a copy.
void place_matrix(Context& context, const MessagePlan& plan, Step& step) {
  const Tensor& matrix = plan.tensors[step.instruction->tensor];
  const int64_t rows = step.level == Level::kEdge ? plan.edges : plan.count;
  step.is_packed = matrix.type != DType::kFloat32 || step.width % kFloats != 0 ||
                   (step.width >= kNarrowestPacked && rows >= kFewestPacked);
  if (!step.is_packed) {
    step.numbers = matrix.as<float>();
    return;
  }
  float* panels = aligned_floats(context, int64_t{step.given_width} * whole_vectors(step.width));
  pack_matrix(matrix, step, panels);
  step.numbers = panels;
}

// Nearly every tile reads the last row of a short table, and would have to copy all its rows. So the table is
// copied instead, with room after it. Null for any other table.
const float* short_table(Context& context, const MessagePlan& plan, const Step& step) {
  const Tensor& table = plan.tensors[step.instruction->tensor];
  if (table.rows() > kMostRows || table.rows() >= plan.edges) return nullptr;
  float* rows = aligned_floats(context, table.rows() * step.stride + kSpareFloats);
  copy_in(table.type, table.data, table.as<char>() + table.bytes(), in_order(),
          static_cast<int>(table.rows()), step, rows);
  return rows;
}

// What edges need of their segments comes before them, or between them if it follows from a reduction.
void assign_stages(std::vector<Step>& steps, const std::vector<int>& uses) {
  for (Step& step : steps) {
    for (int i = 0; i < step.arity; ++i) step.pass = greater(step.pass, steps[step.operands[i]].pass);
    step.pass += is_reduction(step.opcode);
    step.stage =
        step.level == Level::kEdge || is_reduction(step.opcode) ? Stage::kWithEdges : Stage::kAfterEdges;
  }
  for (size_t k = steps.size(); k--;) {
    for (int i = 0; uses[k] && steps[k].stage != Stage::kAfterEdges && i < steps[k].arity; ++i) {
      Step& operand = steps[steps[k].operands[i]];
      if (operand.level == Level::kSegment)
        operand.stage = operand.pass ? Stage::kWithEdges : Stage::kBeforeEdges;
    }
  }
}

// A register is free after its last reader. Those of segments that a tile of edges touches are never free.
// Returns the register of each step, and gives each new register's first step in `firsts`.
std::vector<int> assign_registers(const Steps& steps, std::vector<int> uses, std::vector<int>& firsts) {
  std::vector<int> registers(steps.all.size()), idle;
  const auto release_operands = [&](const Step& step) {
    for (int i = 0; i < step.arity; ++i) {
      const Step& operand = steps.all[step.operands[i]];
      const bool is_lasting = operand.level != Level::kEdge &&
                              (operand.stage == Stage::kWithEdges || step.stage == Stage::kWithEdges);
      if (is_lasting || operand.level == Level::kShared) continue;
      if (--uses[step.operands[i]] == 0) idle.push_back(registers[step.operands[i]]);
    }
  };
  for (const std::vector<int>& stage : steps.stages) {
    for (int k : stage) {
      const Step& step = steps.all[k];
      const bool is_in_place = is_elementwise(step.opcode);
      if (is_in_place) release_operands(step);
      const auto found = std::find_if(idle.rbegin(), idle.rend(), [&](int candidate) {
        return steps.all[firsts[candidate]].stride == step.stride &&
               steps.all[firsts[candidate]].level == step.level;
      });
      if (step.result < 0 && found == idle.rend()) {
        registers[k] = static_cast<int>(firsts.size());
        firsts.push_back(k);
      } else if (step.result < 0) {
        registers[k] = *found;
        idle.erase(std::next(found).base());
      }
      if (!is_in_place) release_operands(step);
    }
  }
  return registers;
}

}  // namespace

const int32_t* in_order() {
  static constexpr auto kNumbers = [] {
    std::array<int32_t, kMostRows + kSpareRows> numbers{};
    for (int k = 0; k < kMostRows + kSpareRows; ++k) numbers[k] = k;
    return numbers;
  }();
  return kNumbers.data();
}

Steps::Steps(Context& context, const MessagePlan& plan) : all(listed(plan.program)) {
  for (Step& step : all) {
    if (step.columns) step.windows = windows_of(context, step.columns, step.width, step.is_splat);
  }
  join(all);
  const std::vector<int> uses = count_uses(all);
  assign_stages(all, uses);
  for (int k = 0; k < static_cast<int>(all.size()); ++k) {
    Step& step = all[k];
    if (!uses[k]) continue;
    const bool is_product = step.opcode == Opcode::kMatmul;
    if (step.opcode == Opcode::kSource) step.numbers = short_table(context, plan, step);
    if (is_product) place_matrix(context, plan, step);
    if (step.level == Level::kShared) step.numbers = numbers_of(context, plan, step);
    if (step.level == Level::kShared) continue;
    if (step.arity) step.loop = loop_for(step, all[step.operands[0]]);
    stages[static_cast<int>(step.stage)].push_back(k);
    // Work in the cache is several times faster than memory.
    const int64_t cost = step.stride * (step.arity == 0 ? 4 : 1 + (is_product ? step.given_width / 4 : 0));
    (step.level == Level::kEdge || is_reduction(step.opcode) ? edge_cost : segment_cost) += cost;
  }

  std::vector<int> firsts;
  const std::vector<int> registers = assign_registers(*this, uses, firsts);
  int64_t edge_bytes = 16, segment_bytes = 16;
  for (int k : firsts)
    (all[k].level == Level::kEdge ? edge_bytes : segment_bytes) += all[k].stride * sizeof(float);
  most_edges = static_cast<int>(std::clamp<int64_t>(kMostBytes / edge_bytes, 16, kMostRows));
  tile_edges = lesser(most_edges, static_cast<int>(greater<int64_t>(kTileBytes / edge_bytes, 192)));
  block_segments = static_cast<int>(std::clamp<int64_t>(kTileBytes / segment_bytes / 24, 1, 8)) * 24;

  const int64_t edge_rows = lesser<int64_t>(most_edges, plan.edges),
                segment_rows = lesser<int64_t>(block_segments, plan.count);
  for (int k : firsts) {
    all[k].place = workspace;
    const int64_t rows = (all[k].level == Level::kEdge ? edge_rows : segment_rows) + kSpareRows;
    workspace += ceil_div<int64_t>(rows * all[k].stride, 16) * 16 + kSpareFloats;
  }
  for (const std::vector<int>& stage : stages) {
    for (int k : stage) all[k].place = all[firsts[registers[k]]].place;
  }
}

}  // namespace segops::cpu::SEGOPS_ISA::program
