#pragma once

#include <optional>
#include <vector>

#include "core/call.h"
#include "core/indices.h"
#include "core/ops/message_passing.h"
#include "core/segments.h"

namespace segops {

// Checks the shapes. The backends then check the values, in the order of the last four members.
struct MessagePlan {
  const Program& program;
  const Tensor* tensors;
  const int32_t *order, *sources;
  int64_t count = -1;  // Of segments.
  int64_t edges = SegmentsPlan::kAnyRows;

  std::optional<SegmentsPlan> segments;
  // By row of `sources`, for those that are read. A position that one refuses counts from the first row.
  std::vector<std::optional<IndexRule>> source_rules;
  std::optional<IndexRule> order_rule;  // If it is read.
  bool must_cover_edges;

  [[noreturn]] static void refuse_cover() {
    fail({"an output per edge needs segments and order to cover every edge once"});
  }

  MessagePlan(const MessagePassing& op, const Call& call)
      : program(op.program),
        tensors(&call.input(op.kTensors)),
        order(call.input(op.kOrder).as<int32_t>()),
        sources(call.input(op.kSources).as<int32_t>()),
        must_cover_edges(program.has_edge_results()),
        call_(call) {
    if (call.output_count() != program.results.size()) {
      fail({"has ", call.output_count(), " outputs, and its program ", program.results.size()});
    }
    const Tensor &positions = call.input(op.kOrder), &rows = call.input(op.kSources);
    if (positions) edges = positions.rows();
    if (rows) {
      Shape expected = rows.shape;
      expected.back() = edges;
      require_shape("sources", rows, expected, "one per element of order");
      edges = rows.shape.back();
    }
    if (const Tensor& offsets = call.input(op.kSegments)) {
      count = segments.emplace(offsets, Encoding::kOffsets, edges, "the edges").count();
    }
    for (const Instruction& instruction : program.instructions) {
      check_needs(instruction);
      if (instruction.tensor >= 0) check_tensor(instruction);
    }
    if (must_cover_edges && !positions) fail({"input order is missing, and an output per edge needs it"});
    if (must_cover_edges) read_order();
  }

  Shape shape_of(const Program::Result& result) const {
    Shape shape{program.instructions[result.value].level == Level::kEdge ? edges : count};
    shape.insert(shape.end(), result.dims.begin(), result.dims.end());
    return shape;
  }

 private:
  using Op = MessagePassing;

  std::string label(const Instruction& instruction) const {
    return "%" + std::to_string(&instruction - program.instructions.data()) + " = " +
           name_of(instruction.opcode);
  }

  void read_order() { order_rule = IndexRule::into("order", call_.input(Op::kOrder), edges, false); }

  void check_needs(const Instruction& instruction) const {
    const Opcode opcode = instruction.opcode;
    const Tensor& rows = call_.input(Op::kSources);
    const auto need = [&](size_t input) {
      if (call_.input(input)) return;
      fail({"input ", Op::kInputs[input].name, " is missing, and ", label(instruction), " needs it"});
    };
    if (instruction.level == Level::kEdge || opcode == Opcode::kCount) need(Op::kSegments);
    if (opcode == Opcode::kEdge || (opcode == Opcode::kSpread && !rows)) need(Op::kOrder);
    if (opcode != Opcode::kSource) return;
    need(Op::kSources);
    if (const int64_t given = rows.rank() == 2 ? rows.rows() : 1; instruction.row >= given) {
      fail({label(instruction), " reads row ", instruction.row, " of sources, which has ", given});
    }
  }

  void check_tensor(const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (const size_t given = call_.input_count() - Op::kTensors; size_t(instruction.tensor) >= given) {
      fail({label(instruction), " reads $", instruction.tensor, ", and there are ", given, " tensors"});
    }
    const Tensor& tensor = tensors[instruction.tensor];
    const auto refuse = [&](const std::string& expected) {
      fail({"tensors[", instruction.tensor, "] has shape ", tensor.shape, ", expected ", expected, " (for ",
            label(instruction), ")"});
    };
    const int64_t width = instruction.width;
    if (opcode == Opcode::kMatmul) {
      const int64_t depth = program.instructions[instruction.operands[0]].width;
      const bool fits = tensor.rank() == 2 && tensor.rows() == depth && tensor.width() == width;
      if (!fits) refuse(Text(Shape{depth, width}).value);
    } else if (opcode == Opcode::kShared) {
      if (tensor.elements() != width) refuse(std::to_string(width) + " elements");
    } else if (tensor.rank() == 0 || tensor.width() != width) {
      refuse("rows of " + std::to_string(width) + " elements");
    } else if (opcode == Opcode::kSource) {
      source_rules.resize(greater<size_t>(source_rules.size(), instruction.row + 1));
      std::optional<IndexRule>& rule = source_rules[instruction.row];
      const int64_t limit = rule ? lesser(rule->most + 1, tensor.rows()) : tensor.rows();
      rule = IndexRule::into("sources", call_.input(Op::kSources), limit, false);
    } else {
      if (count < 0) count = tensor.rows();
      if (const int64_t rows = opcode == Opcode::kEdge ? edges : count; tensor.rows() != rows) {
        refuse(std::to_string(rows) + " rows, one " + name_of(instruction.level));
      }
      if (opcode == Opcode::kEdge) read_order();
    }
  }

  const Call& call_;
};

}  // namespace segops
