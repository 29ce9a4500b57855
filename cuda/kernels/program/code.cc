// Turns a program's instructions into steps: in which stage and passes each runs, and where it writes.
#include "kernels/program/code.h"

#include <algorithm>
#include <cstring>

namespace segops::cuda::program {
namespace {

// With fewer rows than these, most threads would idle, and a workspace in global memory does better.
constexpr int kLeastSegments = 2, kLeastEdges = 8;
constexpr int kGlobalFloats = 1 << 18, kGlobalRows = 32;

struct Draft {
  Step step;
  int arity;
  Stage stage;
  bool is_needed;
};

Picks picks_of(const std::vector<int>& columns, std::vector<uint16_t>& lists) {
  const int first = columns[0], repeat = static_cast<int>(std::count(columns.begin(), columns.end(), first));
  for (int c = 0; c < static_cast<int>(columns.size()); ++c) {
    if (columns[c] == first + c / repeat) continue;
    lists.insert(lists.end(), columns.begin(), columns.end());
    return {static_cast<int>(lists.size() - columns.size()), 0};
  }
  return {first, repeat};
}

// One for each instruction, and then for each output.
std::vector<Draft> drafts_of(const MessagePlan& plan, const std::vector<void*>& outputs,
                             std::vector<uint16_t>& lists) {
  std::vector<Draft> drafts;
  for (const Instruction& given : plan.program.instructions) {
    Step step{};
    step.opcode = given.opcode, step.level = given.level, step.width = static_cast<uint16_t>(given.width);
    for (int i = 0; i < 3; ++i) step.operands[i] = static_cast<uint8_t>(given.operands[i]);
    for (int i = 0; i < given.arity; ++i) step.pass = greater(step.pass, drafts[given.operands[i]].step.pass);
    step.pass += is_reduction(given.opcode);
    if (given.tensor >= 0) step.table = plan.tensors[given.tensor].data;
    if (given.opcode == Opcode::kNumber) step.number = given.number;
    if (given.opcode == Opcode::kColumns) step.picks = picks_of(given.columns, lists);
    if (is_fold(given.opcode)) step.fold = {given.count, given.step};
    for (int row = 0; row < given.row; ++row) step.source_row += plan.source_rules[row].has_value();
    drafts.push_back({step, given.arity, kAfterEdges, false});
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    const int value = plan.program.results[k].value;
    Step step = drafts[value].step;
    step.opcode = Opcode::kColumns, step.is_output = true, step.output = outputs[k];
    step.operands[0] = static_cast<uint8_t>(value), step.last_pass = step.pass;
    drafts.push_back({step, 1, kAfterEdges, outputs[k] != nullptr});
  }
  return drafts;
}

// Gives the steps that an output needs, by stage.
std::vector<Draft> in_stages(std::vector<Draft> drafts, Layout& layout) {
  for (size_t k = drafts.size(); k--;) {
    auto& [step, arity, stage, is_needed] = drafts[k];
    if (!is_needed) continue;
    if (step.level == Level::kShared) stage = kOnce;
    if (step.level == Level::kEdge || is_reduction(step.opcode)) stage = kWithEdges;
    if (is_reduction(step.opcode)) step.last_pass = step.pass - 1;
    if (stage == kWithEdges) layout.passes = greater(layout.passes, step.last_pass + 1);
    for (int i = 0; i < arity; ++i) {
      Draft& operand = drafts[step.operands[i]];
      operand.is_needed = true;
      if (stage == kAfterEdges) continue;
      operand.stage = operand.step.pass ? kWithEdges : kBeforeEdges;
      if (operand.step.level == Level::kEdge) {
        operand.step.last_pass = greater(operand.step.last_pass, step.last_pass);
      }
    }
  }
  std::vector<Draft> sorted;
  uint8_t numbers[Program::kMostInstructions] = {};
  for (int stage = 0; stage < kStages; ++stage) {
    for (size_t k = 0; k < drafts.size(); ++k) {
      if (!drafts[k].is_needed || drafts[k].stage != stage) continue;
      numbers[k] = static_cast<uint8_t>(sorted.size());
      for (uint8_t& operand : sorted.emplace_back(drafts[k]).step.operands) operand = numbers[operand];
    }
    layout.stage_ends[stage] = static_cast<int>(sorted.size());
  }
  return sorted;
}

bool has_register(const Step& step) { return !step.is_output && step.opcode != Opcode::kSpread; }

// Gives each step, as its place, the floats of one row of the earlier registers of its level. A register is
// free after its last reader, unless that reads a segment's for tile after tile.
void assign_registers(std::vector<Draft>& drafts, int (&row_floats)[3]) {
  std::vector<int> uses(drafts.size());
  for (const Draft& draft : drafts) {
    for (int i = 0; i < draft.arity; ++i) ++uses[draft.step.operands[i]];
  }
  std::vector<Step> idle;
  const auto release_operands = [&](const Draft& reader) {
    for (int i = 0; i < reader.arity; ++i) {
      const Step& operand = drafts[reader.step.operands[i]].step;
      if (--uses[reader.step.operands[i]] > 0 || !has_register(operand)) continue;
      if (operand.level == Level::kEdge || (operand.level == Level::kSegment && reader.stage != kWithEdges)) {
        idle.push_back(operand);
      }
    }
  };
  for (Draft& draft : drafts) {
    Step& step = draft.step;
    const bool is_in_place = is_elementwise(step.opcode);
    if (is_in_place) release_operands(draft);
    const auto found = std::find_if(idle.begin(), idle.end(), [&](const Step& other) {
      return other.level == step.level && other.stride() == step.stride();
    });
    if (has_register(step) && found == idle.end()) {
      int& floats = row_floats[static_cast<int>(step.level)];
      step.place = floats;
      floats += step.width | 1;
    } else if (has_register(step)) {
      step.place = found->place;
      idle.erase(found);
    }
    if (!is_in_place) release_operands(draft);
  }
}

// The tiles bear on the order of additions, so they follow from the program alone.
void choose_rows(const int (&row_floats)[3], Layout& layout) {
  const int room = kSharedFloats - row_floats[0];
  const int per_segment = greater(row_floats[1], 1), per_edge = greater(row_floats[2], 1);
  layout.batch_segments = lesser(room / (layout.has_edges() ? 3 : 1) / per_segment, kMostBatchSegments);
  layout.tile_edges = layout.has_edges()
                          ? lesser((room - layout.batch_segments * per_segment) / per_edge, kMostTileEdges)
                          : kMostTileEdges;
  if (layout.batch_segments >= kLeastSegments && layout.tile_edges >= kLeastEdges) return;
  layout.batch_segments = std::clamp(kGlobalFloats / per_segment, 1, kGlobalRows);
  layout.tile_edges = std::clamp(kGlobalFloats / per_edge, 1, kGlobalRows);
}

template <class T>
void append(std::vector<uint64_t>& words, const std::vector<T>& items) {
  if (items.empty()) return;
  const size_t first = words.size(), bytes = items.size() * sizeof(T);
  words.resize(first + ceil_div(bytes, sizeof(uint64_t)));
  std::memcpy(&words[first], items.data(), bytes);
}

}  // namespace

Code::Code(const MessagePlan& plan, const std::vector<void*>& outputs, int blocks) {
  std::vector<uint16_t> lists;
  std::vector<Draft> drafts = in_stages(drafts_of(plan, outputs, lists), layout);
  int row_floats[3] = {};
  assign_registers(drafts, row_floats);
  choose_rows(row_floats, layout);
  layout.batch_segments = static_cast<int>(
      lesser<int64_t>(layout.batch_segments, greater<int64_t>(kLeastSegments, plan.count / blocks)));

  const int rows[] = {1, layout.batch_segments, layout.tile_edges};
  int starts[3];
  for (int level = 0; level < 3; ++level) {
    starts[level] = layout.workspace;
    layout.workspace += rows[level] * row_floats[level];
  }
  std::vector<Step> steps;
  for (const Draft& draft : drafts) {
    Step step = draft.step;
    const int level = static_cast<int>(step.level);
    step.place =
        has_register(step) ? starts[level] + step.place * rows[level] : steps[step.operands[0]].place;
    if (is_reduction(step.opcode)) {
      step.first_total = layout.totals_width;
      layout.totals_width += step.width;
    }
    steps.push_back(step);
  }
  std::vector<SourceRow> source_rows;
  for (int64_t row = 0; row < static_cast<int64_t>(plan.source_rules.size()); ++row) {
    if (const auto& rule = plan.source_rules[row]) source_rows.push_back({row * plan.edges, rule->most + 1});
  }
  layout.source_rows = static_cast<int>(source_rows.size());
  append(words, steps);
  append(words, source_rows);
  append(words, lists);
}

}  // namespace segops::cuda::program
