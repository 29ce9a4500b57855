// A libFuzzer target for the plans and the CPU kernels. tools/fuzz.sh builds and runs it.
//
// The bytes choose an operator, its attributes, and each input's presence, type, shape and values. Choices
// lean towards ones that fit together, so that most calls get past validation. Every buffer is a heap block
// of exactly its size, for ASan to guard.
//
// Each call runs twice, with its tasks in opposite orders and other bytes in its fresh memory. The results
// must be the same, so no output depends on the threads, or shows what its memory held before.
#include <fuzzer/FuzzedDataProvider.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

#include "core/error.h"
#include "cpu/common/dispatch.h"

namespace {

using namespace segops;

constexpr int64_t kMostBytes = 1 << 20;

class Blocks {
 public:
  // It starts `offset` bytes into a cache line.
  char* add(size_t bytes, int fill, size_t offset = 0) {
    void* block = nullptr;
    if (posix_memalign(&block, 64, offset + bytes)) __builtin_trap();
    blocks_.emplace_back(block, std::free);
    ASAN_POISON_MEMORY_REGION(block, offset);
    return static_cast<char*>(std::memset(static_cast<char*>(block) + offset, fill, bytes));
  }

 private:
  std::vector<std::unique_ptr<void, void (*)(void*)>> blocks_;
};

class Chooser {
 public:
  Chooser(const uint8_t* data, size_t size) : bytes_(data, size) {}

  int64_t below(int64_t count) { return bytes_.ConsumeIntegralInRange<int64_t>(0, count - 1); }
  bool rarely() { return below(32) == 31; }

  int64_t number() {
    constexpr int64_t kExtremes[] = {INT64_MIN, INT64_MAX,        INT32_MIN,
                                     INT32_MAX, int64_t{1} << 62, int64_t{1} << 32};
    if (!rarely()) return below(12) - (rarely() ? 12 : 0);
    return below(2) ? bytes_.ConsumeIntegral<int64_t>() : bytes_.PickValueInArray(kExtremes);
  }

  // Often one that has been used before, as most operators need some dimensions to agree.
  int64_t dimension() {
    if (!used_.empty() && below(2) == 0) return used_[below(used_.size())];
    if (rarely()) return used_.emplace_back(number() & INT64_MAX);
    const int64_t kind = below(8);
    return used_.emplace_back(kind == 7 ? below(40000) : kind == 6 ? 8 * below(40) : below(20));
  }

  float real() {
    return rarely() ? bytes_.ConsumeFloatingPoint<float>() * (rarely() ? INFINITY : 1) : below(40) / 8.0f;
  }

  std::string text() { return bytes_.ConsumeRandomLengthString(256); }

  // The reader of an operator's attributes.
  void flag(const char*, bool& target) { target = below(2); }
  void require(const char*) {}
  template <class N, class Target>
  void number(const char*, Target& target, N least, N most) {
    // A required attribute starts as 0, which may be out of its range.
    if constexpr (std::is_same_v<Target, N>) target = std::clamp(target, least, most);
    if (below(2)) target = within(least, most);
  }
  template <class N, class Target>
  void numbers(const char*, Target& target, N least, N most) {
    if (below(2) == 0) return;
    std::vector<N> values(rarely() ? below(64) : below(4));
    for (N& value : values) value = within(least, most);
    target = values;
  }
  template <class Target>
  void string(const char*, Target& target) {
    if (below(2)) target = text();
  }
  template <class Enum, class Target>
  void choice(const char*, Target& target, const char* const*, std::initializer_list<Enum> allowed) {
    if (below(4)) target = allowed.begin()[below(allowed.size())];
  }

 private:
  int64_t within(int64_t least, int64_t most) { return std::clamp(number(), least, most); }
  float within(float least, float most) { return std::fmin(std::fmax(real(), least), most); }

  FuzzedDataProvider bytes_;
  std::vector<int64_t> used_;
};

// Values one by one, or in a pattern that can make a long input valid.
template <class I>
void fill_indices(Chooser& choose, I* values, int64_t count) {
  const int64_t pattern = choose.below(4);
  const uint64_t step = choose.number(), bound = greater<int64_t>(choose.dimension(), 1);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t patterns[] = {0, i * step % bound, i * step, bound / count + (i < int64_t(bound % count))};
    values[i] = static_cast<I>(pattern ? patterns[pattern] : choose.number());
  }
  if (count && choose.rarely()) values[choose.below(count)] = static_cast<I>(choose.number());
}

// Returns false for a tensor that is too large to try.
bool make_input(Chooser& choose, const InputSpec& spec, Tensor* inputs, size_t position, Blocks& blocks) {
  if (spec.optional ? choose.below(2) == 0 : choose.rarely()) return true;
  Tensor& tensor = inputs[position];
  DType type = spec.like < 0 ? DType::kUndefined : inputs[spec.like].type;
  if (type == DType::kUndefined || choose.rarely()) {
    TypeSet types = choose.rarely() ? Fetch::kInputs[0].types : spec.types;
    for (int64_t skipped = choose.below(__builtin_popcount(types)); skipped > 0; --skipped)
      types &= types - 1;
    type = only_type(types);
  }
  tensor.type = type;
  const size_t ranks = lesser<size_t>(spec.most_rank - spec.least_rank, 2) + 1;
  tensor.shape.resize(choose.rarely() ? choose.below(7) : spec.least_rank + choose.below(ranks));
  int64_t span = size_of(type);  // As in numpy, even an empty tensor's strides fit 64 bits.
  for (int64_t& dim : tensor.shape) {
    dim = choose.dimension();
    if (dim && __builtin_mul_overflow(span, dim, &span)) return false;
  }
  if (tensor.bytes() > kMostBytes) return false;

  const int fill = static_cast<int>(choose.below(256));
  void* data = blocks.add(tensor.bytes(), fill, 8 * choose.below(8));
  tensor.data = tensor.bytes() ? data : nullptr;
  if (spec.is_data) return true;
  if (type == DType::kInt32) fill_indices(choose, static_cast<int32_t*>(data), tensor.elements());
  if (type == DType::kInt64) fill_indices(choose, static_cast<int64_t*>(data), tensor.elements());
  for (int64_t i = 0; type == DType::kFloat32 && i < tensor.elements(); ++i)
    static_cast<float*>(data)[i] = choose.real();
  return true;
}

// Few calls of EmbeddingBags would be valid by chance, so most are arranged to fit together.
void arrange_tables(Chooser& choose, EmbeddingBags& op, std::vector<Tensor>& inputs, Blocks& blocks) {
  const int64_t count = 1 + choose.below(3), bags = choose.below(4), length = choose.dimension() % 700;
  const int64_t rows = 1 + choose.below(40);
  const bool is_joined = choose.below(2);
  const auto make = [&](DType type, Shape shape) {
    Tensor tensor{type, shape};
    tensor.data = blocks.add(tensor.bytes(), static_cast<int>(choose.below(256)), 8 * choose.below(8));
    return tensor;
  };
  const auto steps = [&](Shape shape, int64_t first, int64_t step, int64_t bound) {
    const Tensor tensor = make(choose.below(2) ? DType::kInt32 : DType::kInt64, shape);
    with_index_type(tensor.type, [&](auto zero) {
      auto* values = const_cast<decltype(zero)*>(tensor.as<decltype(zero)>());
      for (int64_t i = 0; i < tensor.elements(); ++i) values[i] = (first + i * step) % bound;
      if (tensor.elements() && choose.rarely()) values[choose.below(tensor.elements())] = choose.number();
    });
    return tensor;
  };
  const auto segments = [&](int64_t size) {
    if (op.encoding == Encoding::kLengths) return steps({size}, length, 0, INT64_MAX);
    return steps({size + (op.encoding == Encoding::kOffsets)}, 0, length, INT64_MAX);
  };
  inputs.assign(op.kTensors, {});
  op.encodings = op.wraps = op.reductions = op.sections = op.segmented = op.weighted = op.bits =
      op.padding_rows = std::vector<int64_t>();
  if (is_joined) inputs[op.kIndices] = steps({count * bags * length}, 0, 1, rows);
  if (is_joined) inputs[op.kSegments] = segments(count * bags);
  constexpr DType kFloats[] = {DType::kFloat32, DType::kFloat16, DType::kBfloat16};
  const DType result_type = kFloats[choose.below(3)];
  if (result_type != DType::kFloat32) inputs[op.kEmptyValues] = make(result_type, {count});
  for (int64_t k = 0; k < count; ++k) {
    const int64_t bits = op.bits->emplace_back(4 * choose.below(3));
    op.padding_rows->push_back(choose.below(2) - 1);
    inputs.push_back(
        make(bits ? DType::kUint8 : kFloats[choose.below(3)], {rows, bits + choose.dimension() % 300}));
    if (is_joined) continue;
    const Shape shape =
        op.segmented->emplace_back(choose.below(2)) ? Shape{bags * length} : Shape{bags, length};
    inputs.push_back(steps(shape, 0, 1, rows));
    if (op.segmented->back()) inputs.push_back(segments(bags));
    if (op.weighted->emplace_back(choose.below(2))) inputs.push_back(make(result_type, shape));
  }
}

// A cloud and its segments, which inputs chosen one by one seldom are. Its bytes vary, under a mask: so there
// are duplicates, tiny and huge numbers, and NaN.
void arrange_cloud(Chooser& choose, DType type, int64_t axes, int64_t count, Tensor& points, Tensor& segments,
                   Blocks& blocks) {
  points = {type, {choose.below(4) ? choose.below(700) : choose.below(20), axes}};
  char* data = blocks.add(points.bytes(), 0, 8 * choose.below(8));
  const int64_t mask = choose.below(256);
  uint64_t state = choose.number();
  for (int64_t i = 0; i < points.bytes(); ++i) {
    state = state * 6364136223846793005u + 1;
    data[i] = static_cast<char>(state >> 56 & mask);
  }
  points.data = points.bytes() ? data : nullptr;
  if (count == 0) return;
  auto* offsets = reinterpret_cast<int64_t*>(blocks.add(8 * count, 0));
  for (int64_t i = 0; i < count; ++i) offsets[i] = choose.below(points.rows() + 1);
  std::sort(offsets, offsets + count);
  segments = {DType::kInt64, {count}, offsets};
}

template <class Op>
void arrange_clouds(Chooser& choose, Op& op, std::vector<Tensor>& inputs, Blocks& blocks) {
  constexpr DType kTypes[] = {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBfloat16};
  const DType type = kTypes[choose.below(4)];
  const int64_t axes = choose.below(5), count = choose.below(5);
  if (op.encoding == Encoding::kLengths) op.encoding = Encoding::kStarts;
  if constexpr (std::is_same_v<Op, Neighbors>) {
    arrange_cloud(choose, type, axes, count, inputs[op.kPoints], inputs[op.kPointSegments], blocks);
    inputs[op.kQueries] = inputs[op.kPoints], inputs[op.kQuerySegments] = inputs[op.kPointSegments];
    if (choose.below(2))
      arrange_cloud(choose, type, axes, count, inputs[op.kQueries], inputs[op.kQuerySegments], blocks);
    if (choose.below(4) == 0) op.k = choose.below(300);
  } else {
    arrange_cloud(choose, type, axes, count, inputs[op.kPoints], inputs[op.kSegments], blocks);
  }
}

class FuzzCall final : public Call {
 public:
  FuzzCall(const Signature& signature, const std::vector<Tensor>& inputs, size_t outputs, int fill)
      : Call(signature, inputs.size(), {kMostBytes, "the fuzzer's limit"}), outputs_(outputs), fill_(fill) {
    signature.check(inputs_ = inputs);
  }

  size_t output_count() const override { return outputs_; }
  bool has_output(size_t position) const override { return position < outputs_; }

  std::string results() const {
    std::string all;
    for (const std::string_view result : results_) all += result;
    return all;
  }

 private:
  void* allocate_output(size_t, DType type, const Shape& shape) override {
    const int64_t bytes = Tensor{type, shape}.bytes();
    if (bytes == 0) return nullptr;
    char* const data = blocks_.add(bytes, fill_);
    results_.emplace_back(data, bytes);
    return data;
  }

  size_t outputs_;
  int fill_;
  std::vector<std::string_view> results_;
  Blocks blocks_;
};

class FuzzContext final : public cpu::Context {
 public:
  FuzzContext(Call& call, int fill) : cpu::Context(call), fill_(fill) {}

  // Not a product, but it reads and writes the same bytes, for ASan to check.
  void multiply(const MatrixProduct& product, bool) override {
    const auto hash = [&](const void* data, int64_t elements) {
      return std::hash<std::string_view>()(
          {static_cast<const char*>(data), size_t(elements * size_of(product.type))});
    };
    const size_t mixed = hash(product.left, product.rows * product.inner) ^
                         hash(product.right, product.inner * product.columns);
    std::memset(product.result, mixed & 63, product.rows * product.columns * size_of(product.type));
  }

 private:
  void run_tasks(int64_t count, void (*task)(void*, size_t), void* state) override {
    for (int64_t i = 0; i < count; ++i) task(state, fill_ ? count - 1 - i : i);
  }
  // Scratch in proportion to the inputs and outputs stays far below this.
  void* allocate(size_t bytes) override {
    if (bytes > 64 * kMostBytes) __builtin_trap();
    return blocks_.add(bytes, fill_);
  }

  int fill_;
  Blocks blocks_;
};

template <class Op>
void run_twice(const Op& op, const std::vector<Tensor>& inputs, size_t outputs) {
  const auto outcome = [&](int fill) -> std::string {
    try {
      FuzzCall call(Op::kSignature, inputs, outputs, fill);
      FuzzContext context(call, fill);
      cpu::SEGOPS_ISA::run(op, context);
      return call.results();
    } catch (const InvalidInput& refusal) {
      return refusal.what();  // A right answer. Any other exception is a finding.
    }
  };
  if (outcome(0) != outcome(0xa5)) __builtin_trap();
}

template <class Op>
void fuzz(Chooser& choose) {
  const Signature& signature = Op::kSignature;
  Op op;
  op.read(choose);
  const OutputSpec& last = signature.outputs[signature.output_count - 1];
  size_t outputs =
      last.variadic ? 1 + choose.below(4) : signature.output_count - (last.optional && choose.below(2));
  std::vector<Tensor> inputs(signature.input_count +
                             (signature.input(SIZE_MAX).variadic ? choose.below(4) : 0));
  Blocks blocks;
  constexpr bool kHasClouds = std::is_same_v<Op, Neighbors> || std::is_same_v<Op, FarthestPoints>;
  const bool is_arranged = (std::is_same_v<Op, EmbeddingBags> || kHasClouds) && choose.below(4);
  for (size_t i = 0; !is_arranged && i < inputs.size(); ++i) {
    if (!make_input(choose, signature.input(i), inputs.data(), i, blocks)) return;
  }
  if constexpr (std::is_same_v<Op, EmbeddingBags>) {
    if (is_arranged) arrange_tables(choose, op, inputs, blocks);
    if (is_arranged) outputs = 1;
  }
  if constexpr (kHasClouds) {
    if (is_arranged) arrange_clouds(choose, op, inputs, blocks);
  }
  // With many axes, every query is rightly measured against every point.
  if constexpr (std::is_same_v<Op, Neighbors>) {
    if (inputs[0].rank() == 2 &&
        inputs[0].elements() * inputs[1].elements() > 16 * kMostBytes * double(inputs[0].width()))
      return;
  }
  // Gathering rightly takes time by its entries times their width, which the limit on bytes does not bound.
  if constexpr (std::is_same_v<Op, EmbeddingBag> || std::is_same_v<Op, GatherScatterReduce>) {
    if (inputs[0].elements() && inputs[0].width() * inputs[1].elements() > 4 * kMostBytes) return;
  }
  run_twice(op, inputs, outputs);
}

// An instruction that may or may not suit the program so far.
std::string propose_line(Chooser& choose, const std::vector<Instruction>& earlier) {
  const auto opcode =
      static_cast<Opcode>(choose.below(choose.below(2) ? int(Opcode::kNeg) : int(Opcode::kWhere) + 1));
  const int64_t count = earlier.size(), first = count - 1 - choose.below(count), width = earlier[first].width;
  std::string line = "%" + std::to_string(count) + " = " + name_of(opcode);
  const auto add = [&](const char* prefix, int64_t number) { line += prefix + std::to_string(number); };
  if (!is_load(opcode) && opcode != Opcode::kNumber && opcode != Opcode::kCount) add(" %", first);
  if (opcode >= Opcode::kAdd || opcode == Opcode::kConcat) add(" %", choose.below(count));
  if (opcode == Opcode::kWhere) add(" %", choose.below(count));
  if (is_load(opcode) || opcode == Opcode::kMatmul) {
    add(" $", count);
    add(" ", choose.below(2) ? 1 + choose.below(70) : width);
  }
  if (opcode == Opcode::kSource || opcode == Opcode::kNumber) add(" ", choose.below(2));
  for (int k = 0; is_fold(opcode) && k < 2; ++k) add(" ", 1 + choose.below(k ? 4 : width));
  for (int64_t left = opcode == Opcode::kColumns ? 1 + choose.below(4) : 0; left--;) {
    add(" ", choose.below(width));
    choose.below(2) ? add("*", 1 + choose.below(16)) : add("..", choose.below(width));
  }
  return line + "\n";
}

// Chance would seldom write a program that parses. Sometimes a character is then damaged.
std::string make_program(Chooser& choose) {
  std::string text =
      "version 1\n%0 = source $0 " + std::to_string(1 + choose.below(70)) + " 0\n%1 = sum %0\n";
  text += "%2 = count\n";
  std::vector<Instruction> known = Program(text + "output %2").instructions;
  for (int64_t left = choose.below(32); left--;) {
    const std::string longer = text + propose_line(choose, known);
    try {
      known = Program(longer + "output %2").instructions;
      text = longer;
    } catch (const InvalidInput&) {
    }
  }
  for (int64_t left = 1 + choose.below(3); left--;) {
    const int64_t value = known.size() - 1 - choose.below(known.size());
    text += "output %" + std::to_string(value) + " " + std::to_string(known[value].width) + "\n";
  }
  if (choose.rarely()) text[choose.below(text.size())] = static_cast<char>(choose.below(256));
  return text;
}

// Its inputs follow from its program, and are then sometimes damaged or replaced.
template <>
void fuzz<MessagePassing>(Chooser& choose) {
  MessagePassing op;
  try {
    op.program = choose.rarely() ? choose.text() : make_program(choose);
  } catch (const InvalidInput&) {
    return;
  }
  const std::vector<Instruction>& steps = op.program.instructions;
  const int64_t count = choose.below(60), edges = choose.below(choose.below(8) ? 100 : 5000);
  const int64_t rows = 1 + choose.below(9), step = choose.below(9), dropped = choose.rarely() ? edges / 2 : 0;
  const DType type = std::array{DType::kFloat32, DType::kFloat16, DType::kBfloat16}[choose.below(3)];
  std::vector<Tensor> inputs(op.kTensors + steps.size(), {type, {0}});
  Blocks blocks;
  const auto fill = [&](size_t position, DType of, Shape shape, auto value_at) {
    Tensor& tensor = inputs[position] = {of, shape};
    const int64_t size = tensor.elements();
    if (size == 0) return;
    auto* values =
        reinterpret_cast<decltype(value_at(0))*>(blocks.add(tensor.bytes(), 0, 8 * choose.below(8)));
    for (int64_t i = 0; i < size; ++i) values[i] = value_at(i);
    if (choose.rarely()) values[choose.below(size)] = choose.number();
    tensor.data = values;
  };
  // The segments grow, so the first are empty and the last may be long.
  fill(op.kSegments, DType::kInt64, {count + 1}, [&](int64_t i) {
    return dropped + static_cast<int64_t>((edges - dropped) *
                                          std::pow((i + 0.0) / greater<int64_t>(count, 1), 1 + step * step));
  });
  fill(op.kOrder, DType::kInt32, {edges}, [&](int64_t i) { return int32_t(edges - 1 - i); });
  fill(op.kSources, DType::kInt32, {2, edges}, [&](int64_t i) { return int32_t(i * step % rows); });
  for (size_t k = 0; k < steps.size(); ++k) {
    if (steps[k].tensor < 0) continue;
    const int64_t heights[] = {1, count, edges, rows};
    const Shape shape{
        is_load(steps[k].opcode) ? heights[int(steps[k].opcode)] : steps[steps[k].operands[0]].width,
        steps[k].width};
    if (Tensor{type, shape}.bytes() > kMostBytes) return;
    type == DType::kFloat32
        ? fill(op.kTensors + k, type, shape, [](int64_t i) { return i % 13 / 4.f - 1; })
        : fill(op.kTensors + k, type, shape, [](int64_t i) { return uint16_t(0x3c00 + i % 999); });
  }
  if (choose.rarely()) {
    const size_t position = choose.below(inputs.size());
    inputs[position] = {};
    if (!make_input(choose, op.kSignature.input(position), inputs.data(), position, blocks)) return;
  }
  run_twice(op, inputs, op.program.results.size());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
#define SEGOPS_TARGET(Op) fuzz<Op>,
  constexpr void (*kTargets[])(Chooser&) = {SEGOPS_FOR_EACH_OP(SEGOPS_TARGET)};
  Chooser choose(data, size);
  kTargets[choose.below(std::size(kTargets))](choose);
  return 0;
}
