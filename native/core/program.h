// The program of a MessagePassing node, parsed and checked. docs/message-passing.md describes the language.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace segops {

// What a value has a row for.
enum class Level : uint8_t { kShared, kSegment, kEdge };

// clang-format off
enum class Opcode : uint8_t {
  kShared, kSegment, kEdge, kSource, kNumber, kCount, kSpread, kSum, kMax, kMin,
  kFoldSum, kFoldMax, kFoldMin, kColumns, kConcat, kMatmul,
  kNeg, kAbs, kRelu, kSqrt, kExp, kLog, kTanh, kSigmoid, kSoftplus, kErf,
  kAdd, kSub, kMul, kDiv, kGreaterOf, kLesserOf, kLess, kLessEqual, kEqual, kLeakyRelu,
  kWhere,
};
// clang-format on

SEGOPS_SHARED constexpr bool is_load(Opcode opcode) { return opcode <= Opcode::kSource; }
SEGOPS_SHARED constexpr bool is_reduction(Opcode opcode) {
  return Opcode::kSum <= opcode && opcode <= Opcode::kMin;
}
SEGOPS_SHARED constexpr bool is_fold(Opcode opcode) {
  return Opcode::kFoldSum <= opcode && opcode <= Opcode::kFoldMin;
}
SEGOPS_SHARED constexpr bool is_elementwise(Opcode opcode) { return opcode >= Opcode::kNeg; }

const char* name_of(Opcode opcode);
const char* name_of(Level level);

struct Instruction {
  Opcode opcode{};
  Level level = Level::kShared;
  int width = 1;
  int arity = 0;
  int operands[3] = {};
  int tensor = -1;
  int row = 0;              // Of `sources`.
  int count = 1, step = 1;  // A fold combines `count` columns that lie `step` apart.
  float number = 0;
  std::vector<int> columns{};
};

struct Program {
  static constexpr int kMostInstructions = 256;
  static constexpr int kWidest = 4096;

  struct Result {
    int value;
    Shape dims;
  };

  Program() = default;
  Program(const std::string& text);  // Refuses a malformed one.

  bool has_edge_results() const;

  std::vector<Instruction> instructions;
  std::vector<Result> results;
};

}  // namespace segops
