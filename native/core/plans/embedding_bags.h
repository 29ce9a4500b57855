#pragma once

#include <optional>
#include <vector>

#include "core/call.h"
#include "core/indices.h"
#include "core/ops/embedding_bags.h"
#include "core/segments.h"

namespace segops {

enum class RowFormat : uint8_t { kFloat32, kFloat16, kBfloat16, kInt8, kInt4 };

inline RowFormat format_of(DType type) {
  if (type == DType::kFloat32) return RowFormat::kFloat32;
  return type == DType::kFloat16 ? RowFormat::kFloat16 : RowFormat::kBfloat16;
}

// Calls `f`, and puts the table's number before a refusal.
template <class F>
void in_table(int64_t number, F&& f) {
  try {
    f();
  } catch (const InvalidInput& error) {
    fail({"table ", number, ": ", error.what()});
  }
}

// One table's share of a call.
struct Lookup {
  const Tensor *table, *indices, *weights;  // The weights may be null.
  std::optional<SegmentsPlan> segments;     // Otherwise each row of the indices is a bag.
  int64_t first_bag, count;                 // Its own among those of `segments`.
  RowFormat format;
  int64_t width, row_bytes;
  Reduction reduction;
  bool wraps;
  int64_t padding_row;
  size_t output;
  int64_t column;
};

struct BagsPlan {
  std::vector<Lookup> tables;
  std::vector<Shape> shapes;
  bool is_joined;
  const Tensor& empty_values;
  DType type;  // Of the results, the weights and the empty values.

  BagsPlan(const EmbeddingBags& op, const Call& call)
      : is_joined(call.input(op.kIndices)),
        empty_values(call.input(op.kEmptyValues)),
        type(empty_values ? empty_values.type : DType::kFloat32) {
    if (call.input(op.kWeights)) type = call.input(op.kWeights).type;
    const int64_t count = count_tables(op, call);
    Lookup next{};
    if (is_joined) {
      next.indices = &call.input(op.kIndices);
      if (call.input(op.kWeights)) next.weights = &call.input(op.kWeights);
      read_inputs(next, &call.input(op.kSegments), op.encoding);
      if (next.count % count)
        fail({"segments describes ", next.count, " bags, expected a multiple of ", count, " (the tables)"});
      next.count /= count;
    }
    tables.reserve(count);
    size_t position = op.kTensors;
    for (int64_t k = 0, section_end = 0; k < count; ++k) {
      const bool opens = k == section_end;
      if (opens) section_end += at(op.sections, shapes.size(), count);
      in_table(k, [&] {
        next.table = &call.input(position++);
        next.reduction = static_cast<Reduction>(at(op.reductions, k, static_cast<int64_t>(op.reduction)));
        next.wraps = at(op.wraps, k, op.wrap_negative);
        next.padding_row = at(op.padding_rows, k, -1);
        read_table(next, at(op.bits, k, 0));
        if (is_joined) return void(next.first_bag = k * next.count);
        next.indices = &call.input(position++);
        const Tensor* segments = at(op.segmented, k, 1) ? &call.input(position++) : nullptr;
        next.weights = at(op.weighted, k, 0) ? &call.input(position++) : nullptr;
        read_inputs(next, segments,
                    static_cast<Encoding>(at(op.encodings, k, static_cast<int64_t>(op.encoding))));
        if (!opens && next.count != shapes.back()[0])
          fail({"has ", next.count, " bags, expected ", shapes.back()[0], " (as the table before it)"});
      });
      if (opens) shapes.push_back({next.count, 0});
      next.output = shapes.size() - 1;
      next.column = shapes.back()[1];
      if (__builtin_add_overflow(next.column, next.width, &shapes.back()[1])) refuse_width();
      tables.push_back(next);
    }
  }

  IndexRule rule(const Lookup& lookup) const {
    return IndexRule::into("indices", *lookup.indices, lookup.table->rows(), lookup.wraps);
  }

 private:
  using List = std::optional<std::vector<int64_t>>;

  static int64_t size(const List& list) { return list ? static_cast<int64_t>(list->size()) : 0; }
  static int64_t at(const List& list, size_t k, int64_t fallback) {
    return size(list) ? (*list)[k] : fallback;
  }
  static int64_t sum(const List& list, int64_t fallback) {
    int64_t total = 0;
    for (int64_t k = 0; k < size(list); ++k) total += (*list)[k];
    return size(list) ? total : fallback;
  }
  [[noreturn]] static void refuse_width() { fail({"output bags is too large: its size overflows 64 bits"}); }

  int64_t count_tables(const EmbeddingBags& op, const Call& call) const {
    if (is_joined != static_cast<bool>(call.input(op.kSegments)))
      fail({"has only one of indices and segments, expected both or neither"});
    if (!is_joined && call.input(op.kWeights))
      fail({"has weights without indices, expected each table's weights after it"});
    const int64_t flags = size(size(op.segmented) ? op.segmented : op.weighted);
    if (is_joined && (flags || size(op.encodings)))
      fail({"has segmented, weighted or encodings beside indices, expected none of them"});
    const int64_t tensors = call.input_count() - op.kTensors;
    const int64_t count = is_joined ? tensors : flags ? flags : (tensors + 2) / 3;
    const auto one_each = [&](const char* name, const List& list) {
      if (size(list) && size(list) != count)
        fail({"attribute ", name, " has ", size(list), " values, expected ", count, " (the tables)"});
    };
    one_each("weighted", op.weighted);
    one_each("bits", op.bits);
    one_each("reductions", op.reductions);
    one_each("encodings", op.encodings);
    one_each("wraps", op.wraps);
    one_each("padding_rows", op.padding_rows);
    const int64_t needed = 2 * count + sum(op.segmented, count) + sum(op.weighted, 0);
    if (!is_joined && tensors != needed)
      fail({"has ", tensors, " tensors, expected ", needed, " (tables and their inputs)"});
    if (sum(op.sections, count) != count)
      fail({"attribute sections sums to ", sum(op.sections, 0), ", expected ", count, " (the tables)"});
    const size_t outputs = greater<int64_t>(size(op.sections), 1);
    if (call.output_count() != outputs)
      fail({"has ", call.output_count(), " outputs, expected ", outputs, " (the length of sections)"});
    if (const Tensor& empty = call.input(op.kEmptyValues))
      require_shape("empty_values", empty, {count}, "one per table");
    return count;
  }

  static void require_rank(const char* name, const Tensor& tensor, size_t rank) {
    if (tensor.rank() != rank) fail({name, " has shape ", tensor.shape, ", expected rank ", rank});
  }

  static void require_index(const char* name, const Tensor& tensor, size_t rank) {
    if (tensor.type != DType::kInt32 && tensor.type != DType::kInt64)
      fail({name, " has type ", tensor.type, ", expected int32 or int64"});
    require_rank(name, tensor, rank);
  }

  static void read_table(Lookup& lookup, int64_t bits) {
    const Tensor& table = *lookup.table;
    if (bits != 0 && bits != 4 && bits != 8) fail({"bits is ", bits, ", expected 0, 4 or 8"});
    if (bits ? table.type != DType::kUint8 : !is_float(table.type)) {
      fail({"table has type ", table.type, ", expected ", bits ? "uint8" : "float32, float16 or bfloat16",
            " (bits is ", bits, ")"});
    }
    require_rank("table", table, 2);
    if (lookup.padding_row >= table.rows())
      fail({"padding_rows is ", lookup.padding_row, ", expected -1 or a row in [0, ", table.rows(), ")"});
    lookup.row_bytes = table.shape[1] * size_of(table.type);
    lookup.width = table.shape[1] - bits;  // The scale and the bias take as many bytes as a value takes bits.
    if (lookup.width < 0)
      fail({"table has rows of ", table.shape[1], " bytes, expected at least ", bits, " (scale and bias)"});
    if (bits == 4 && __builtin_mul_overflow(lookup.width, 2, &lookup.width)) refuse_width();
    lookup.format = bits == 8 ? RowFormat::kInt8 : bits == 4 ? RowFormat::kInt4 : format_of(table.type);
  }

  void read_inputs(Lookup& lookup, const Tensor* segments, Encoding encoding) const {
    const Tensor& indices = *lookup.indices;
    require_index("indices", indices, segments ? 1 : 2);
    if (segments) require_index("segments", *segments, 1);
    if (const Tensor* weights = lookup.weights) {
      if (weights->type != type) fail({"weights has type ", weights->type, ", expected ", type});
      require_rank("weights", *weights, indices.rank());
      require_shape("weights", *weights, indices.shape, "the shape of indices");
    }
    lookup.segments.reset();
    if (segments) lookup.segments.emplace(*segments, encoding, indices.rows(), "indices");
    lookup.count = segments ? lookup.segments->count() : indices.rows();
  }
};

}  // namespace segops
