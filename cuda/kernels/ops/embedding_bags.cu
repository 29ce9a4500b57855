// One launch serves many tables, whose descriptions travel as its parameters. Each table has a few blocks
// that check its input, and then a warp per bag. With lengths, a block sums those before its own bags.
#include "core/plans/embedding_bags.h"
#include "core/reducers.h"
#include "kernels/packs.h"
#include "kernels/scan.h"

namespace segops::cuda {
namespace tables {
namespace {

constexpr int kBagsPerBlock = kBlock / kWarp;
constexpr int kColumns = 4;    // Of one thread.
constexpr int kRowsAhead = 4;  // Whose loads are in flight together, per thread.
// Past this many lengths, a scan of their own is cheaper than a sum in every block.
constexpr int64_t kMostSummed = 1 << 14;

struct Table {
  const char* data;
  const void *indices, *segments;
  const int64_t* scanned;  // The offsets of the lengths, if they have had a scan.
  const char *weights, *empty_value;
  char* output;
  FaultRecord *bad_segment, *bad_index;
  int64_t rows, row_bytes, width, pitch, padding_row;
  int64_t total;   // Of the indices.
  int64_t stored;  // The values of `segments`. With [N, L] indices it is -1.
  int64_t first_bag, count;
  int first_block, check_blocks;
  RowFormat format, result_format;  // The second is also that of the weights and the empty value.
  uint8_t reduction;
  bool has_lengths, wraps, has_wide_indices, has_wide_segments, is_aligned;
};

template <int kCapacity>
struct Tables {
  int count;
  Table each[kCapacity];
};

SEGOPS_DEVICE int64_t value_at(const void* values, bool is_wide, int64_t i) {
  return is_wide ? static_cast<const int64_t*>(values)[i] : static_cast<const int32_t*>(values)[i];
}

SEGOPS_DEVICE float float_at(const void* values, RowFormat format, int64_t i) {
  if (format == RowFormat::kFloat32) return static_cast<const float*>(values)[i];
  if (format == RowFormat::kFloat16) return widen(static_cast<const Float16*>(values)[i]);
  return widen(static_cast<const Bfloat16*>(values)[i]);
}

SEGOPS_DEVICE void set_float(void* values, RowFormat format, int64_t i, float value) {
  if (format == RowFormat::kFloat32) static_cast<float*>(values)[i] = value;
  if (format == RowFormat::kFloat16) static_cast<Float16*>(values)[i] = narrow<Float16>(value);
  if (format == RowFormat::kBfloat16) static_cast<Bfloat16*>(values)[i] = narrow<Bfloat16>(value);
}

SEGOPS_DEVICE int64_t segment_value(const Table& table, int64_t i) {
  return value_at(table.segments, table.has_wide_segments, i);
}

// Bad input counts as 0.
SEGOPS_DEVICE Totals length_of(const Table& table, int64_t bag) {
  return {static_cast<uint64_t>(greater<int64_t>(segment_value(table, bag), 0)), 0};
}

// The whole block finds the sum of the lengths before a bag.
SEGOPS_DEVICE Totals lengths_before(const Table& table, int64_t bag) {
  if (table.scanned) return {static_cast<uint64_t>(table.scanned[bag]), 0};
  Totals mine{}, all{};
  for (int64_t i = threadIdx.x; i < bag; i += kBlock) mine = mine + length_of(table, i);
  scan_block(mine, all);
  return all;
}

SEGOPS_DEVICE int64_t clamped(const Table& table, Totals before) {
  return static_cast<int64_t>(lesser(before.sum, static_cast<uint64_t>(table.total)));
}

// Where a bag starts, unless lengths describe it. It is in bounds whatever the segments hold.
SEGOPS_DEVICE int64_t stated_start(const Table& table, int64_t bag) {
  if (table.stored < 0) return table.count ? table.total / table.count * bag : 0;
  return bag < table.stored ? greater<int64_t>(0, lesser(segment_value(table, bag), table.total))
                            : table.total;
}

// The least of the block's positions.
SEGOPS_DEVICE int64_t lowest_of(int64_t position) {
  __shared__ long long lowest;
  if (!__syncthreads_or(position != INT64_MAX)) return INT64_MAX;
  if (threadIdx.x == 0) lowest = INT64_MAX;
  __syncthreads();
  atomicMin(&lowest, position);
  __syncthreads();
  return lowest;
}

SEGOPS_DEVICE void check_table(const Table& table, int block) {
  const bool has_lengths = table.has_lengths;
  const int64_t mine = block * kBlock + threadIdx.x, step = int64_t{table.check_blocks} * kBlock;
  const int64_t end_bag = table.first_bag + table.count;
  const auto previous = [&](int64_t i) { return has_lengths || i == 0 ? 0 : segment_value(table, i - 1); };
  int64_t found = INT64_MAX;
  for (int64_t i = table.first_bag + mine; i < lesser(end_bag + !has_lengths, table.stored); i += step) {
    const int64_t value = segment_value(table, i);
    if (value < previous(i) || (!has_lengths && value > table.total)) found = lesser(found, i);
  }
  found = lowest_of(found);
  const int64_t begin = has_lengths ? clamped(table, lengths_before(table, table.first_bag))
                                    : stated_start(table, table.first_bag);
  const Totals sum = has_lengths ? lengths_before(table, end_bag) : Totals{};
  const int64_t end = has_lengths ? clamped(table, sum) : stated_start(table, end_bag);
  if (threadIdx.x == 0 && found != INT64_MAX) {
    report(table.bad_segment, block, {found, segment_value(table, found), previous(found)});
  } else if (threadIdx.x == 0 && has_lengths && end_bag == table.stored &&
             sum.sum != static_cast<uint64_t>(table.total)) {
    report(table.bad_segment, block, {table.stored, static_cast<int64_t>(sum.sum), 0});
  }
  found = INT64_MAX;
  for (int64_t p = begin + mine; p < end; p += step) {
    const int64_t value = value_at(table.indices, table.has_wide_indices, p);
    if (value >= table.rows || value < (table.wraps ? -table.rows : 0)) found = lesser(found, p);
  }
  found = lowest_of(found);
  if (threadIdx.x == 0 && found != INT64_MAX)
    report(table.bad_index, block, {found, value_at(table.indices, table.has_wide_indices, found), 0});
}

using Columns = Pack<float, kColumns>;

// Past the row's end, its last element is repeated.
template <int kCount, class T>
SEGOPS_DEVICE Pack<T, kCount> elements_at(const char* row, int64_t at, int64_t size, bool is_aligned) {
  const T* const elements = reinterpret_cast<const T*>(row);
  if (is_aligned) return load_pack<kCount>(elements + at);
  Pack<T, kCount> pack;
  SEGOPS_UNROLLED for (int k = 0; k < kCount; ++k) pack.lanes[k] = elements[lesser(at + k, size - 1)];
  return pack;
}

template <class T>
SEGOPS_DEVICE Columns floats_at(const Table& table, const char* row, int64_t column) {
  const auto stored = elements_at<kColumns, T>(row, column, table.width, table.is_aligned);
  Columns values;
  SEGOPS_UNROLLED for (int k = 0; k < kColumns; ++k) values.lanes[k] = widen(stored.lanes[k]);
  return values;
}

// A scale or a bias.
template <class T>
SEGOPS_DEVICE float term_at(const char* from, bool is_aligned) {
  const auto bytes = elements_at<sizeof(T), uint8_t>(from, 0, sizeof(T), is_aligned);
  uint32_t bits = 0;
  SEGOPS_UNROLLED for (int k = 0; k < static_cast<int>(sizeof(T)); ++k) bits |= uint32_t{bytes.lanes[k]}
                                                                                << 8 * k;
  return sizeof(T) == 4 ? __uint_as_float(bits) : widen(Float16{static_cast<uint16_t>(bits)});
}

template <int kBits, class Term>
SEGOPS_DEVICE Columns quantized_at(const Table& table, const char* row, int64_t column) {
  constexpr int kPerByte = 8 / kBits;
  const int64_t size = table.width / kPerByte;
  const auto stored =
      elements_at<kColumns / kPerByte, uint8_t>(row, column / kPerByte, size, table.is_aligned);
  const float scale = term_at<Term>(row + size, table.is_aligned);
  const float bias = term_at<Term>(row + size + sizeof(Term), table.is_aligned);
  Columns values;
  SEGOPS_UNROLLED for (int k = 0; k < kColumns; ++k) {
    const int level = stored.lanes[k / kPerByte] >> k % kPerByte * kBits & ((1 << kBits) - 1);
    values.lanes[k] = static_cast<float>(level) * scale + bias;
  }
  return values;
}

template <class F>
SEGOPS_DEVICE void with_decoder(const Table& table, int64_t column, F&& f) {
  using Row = const char*;
  if (table.format == RowFormat::kFloat32)
    return f([&](Row row) { return floats_at<float>(table, row, column); });
  if (table.format == RowFormat::kFloat16)
    return f([&](Row row) { return floats_at<Float16>(table, row, column); });
  if (table.format == RowFormat::kBfloat16)
    return f([&](Row row) { return floats_at<Bfloat16>(table, row, column); });
  if (table.format == RowFormat::kInt8)
    return f([&](Row row) { return quantized_at<8, float>(table, row, column); });
  f([&](Row row) { return quantized_at<4, Float16>(table, row, column); });
}

SEGOPS_DEVICE double combined(Reduction reduction, double a, double b) {
  if (reduction == Reduction::kMax) return Max::combine(a, b);
  if (reduction == Reduction::kMin) return Min::combine(a, b);
  return reduction == Reduction::kProd ? a * b : a + b;
}

// A warp's threads stand `across` side by side on a row, and the rest take turns at the rows.
SEGOPS_DEVICE void pool_bag(const Table& table, int64_t begin, int64_t end, int64_t place) {
  const auto reduction = static_cast<Reduction>(table.reduction);
  int across = 1;
  while (across < kWarp && across * kColumns < table.width) across *= 2;
  const int lane = threadIdx.x % kWarp, depth = kWarp / across;
  for (int64_t chunk = 0; chunk < table.width; chunk += across * kColumns) {
    const int64_t column = chunk + lane % across * kColumns;
    const double start = reduction == Reduction::kMax   ? Max::start<double>()
                         : reduction == Reduction::kMin ? Min::start<double>()
                                                        : reduction == Reduction::kProd;
    double totals[kColumns] = {start, start, start, start};
    int64_t count = 0;
    for (int64_t first = begin + lane / across; first < end && column < table.width && table.rows;
         first += kRowsAhead * depth) {
      int64_t rows[kRowsAhead];
      float weights[kRowsAhead];
      SEGOPS_UNROLLED for (int k = 0; k < kRowsAhead; ++k) {
        const int64_t p = lesser(first + k * depth, end - 1);
        int64_t row = value_at(table.indices, table.has_wide_indices, p);
        if (table.wraps && row < 0) row += table.rows;
        rows[k] = first + k * depth < end && row < table.rows && row != table.padding_row ? row : -1;
        weights[k] = table.weights ? float_at(table.weights, table.result_format, p) : 1;
      }
      Columns values[kRowsAhead];
      with_decoder(table, column, [&](auto decode) {
        SEGOPS_UNROLLED for (int k = 0; k < kRowsAhead; ++k) values[k] =
            decode(table.data + greater<int64_t>(rows[k], 0) * table.row_bytes);
      });
      // Most cards are slow in float64, so a sum adds these rows in float32 first.
      const bool is_sum = reduction == Reduction::kSum || reduction == Reduction::kMean;
      SEGOPS_UNROLLED for (int c = 0; c < kColumns; ++c) {
        float sum = 0;
        SEGOPS_UNROLLED for (int k = 0; k < kRowsAhead; ++k) {
          const float value = values[k].lanes[c] * weights[k];
          if (rows[k] >= 0 && is_sum) sum += value;
          if (rows[k] >= 0 && !is_sum) totals[c] = combined(reduction, totals[c], value);
        }
        if (is_sum) totals[c] += sum;
      }
      SEGOPS_UNROLLED for (int k = 0; k < kRowsAhead; ++k) count += rows[k] >= 0;
    }
    for (int distance = across; distance < kWarp; distance *= 2) {
      count += __shfl_xor_sync(kWholeWarp, count, distance);
      SEGOPS_UNROLLED for (int c = 0; c < kColumns; ++c) totals[c] =
          combined(reduction, totals[c], __shfl_xor_sync(kWholeWarp, totals[c], distance));
    }
    SEGOPS_UNROLLED for (int c = 0; c < kColumns; ++c) {
      if (lane >= across || column + c >= table.width) continue;
      const double result = reduction == Reduction::kMean && count ? totals[c] / count : totals[c];
      const float value = count               ? static_cast<float>(result)
                          : table.empty_value ? float_at(table.empty_value, table.result_format, 0)
                                              : default_empty_value(reduction);
      set_float(table.output, table.result_format, place + column + c, value);
    }
  }
}

template <int kCapacity>
SEGOPS_KERNEL tables_kernel(const __grid_constant__ Tables<kCapacity> all) {
  int number = 0;
  for (int step = kCapacity; step > 0; step /= 2) {
    if (number + step < all.count && all.each[number + step].first_block <= static_cast<int>(blockIdx.x))
      number += step;
  }
  const Table& table = all.each[number];
  const int block = blockIdx.x - table.first_block;
  if (block < table.check_blocks) return check_table(table, block);
  const int64_t first = table.first_bag + int64_t{block - table.check_blocks} * kBagsPerBlock;
  const int64_t bag = first + threadIdx.x / kWarp;
  const bool has_lengths = table.has_lengths;
  Totals before = has_lengths ? lengths_before(table, first) : Totals{};
  if (bag >= table.first_bag + table.count) return;
  for (int64_t i = first; has_lengths && i < bag; ++i) before = before + length_of(table, i);
  const int64_t begin = has_lengths ? clamped(table, before) : stated_start(table, bag);
  const int64_t end =
      has_lengths ? clamped(table, before + length_of(table, bag)) : stated_start(table, bag + 1);
  pool_bag(table, begin, end, (bag - table.first_bag) * table.pitch);
}

struct ScanLengths {
  Indices lengths;
  int64_t size;
  int64_t* offsets;

  SEGOPS_DEVICE uint64_t value(int64_t i) const { return greater<int64_t>(lengths[i], 0); }
  SEGOPS_DEVICE void place(int64_t i, uint64_t, uint64_t before) const {
    offsets[i] = static_cast<int64_t>(before);
  }
  SEGOPS_DEVICE void finish(Totals all) const { offsets[size] = static_cast<int64_t>(all.sum); }
};

const int64_t* scan_if_many(Context& context, const SegmentsPlan& plan) {
  if (plan.encoding != Encoding::kLengths || plan.size <= kMostSummed) return nullptr;
  int64_t* const offsets = context.scratch<int64_t>(plan.size + 1);
  scan(context, plan.size, ScanLengths{plan.values, plan.size, offsets});
  return offsets;
}

Table describe(const BagsPlan& plan, size_t k, char* output) {
  const Lookup& lookup = plan.tables[k];
  Table table{};
  table.data = lookup.table->as<char>();
  table.indices = lookup.indices->data;
  table.has_wide_indices = lookup.indices->type == DType::kInt64;
  table.stored = lookup.segments ? lookup.segments->size : -1;
  if (lookup.segments) {
    table.segments = lookup.segments->values.data;
    table.has_lengths = lookup.segments->encoding == Encoding::kLengths;
    table.has_wide_segments = lookup.segments->values.wide;
  }
  table.weights = lookup.weights ? lookup.weights->as<char>() : nullptr;
  table.empty_value = plan.empty_values ? plan.empty_values.as<char>() + k * size_of(plan.type) : nullptr;
  table.output = output ? output + lookup.column * size_of(plan.type) : nullptr;
  table.result_format = format_of(plan.type);
  table.rows = lookup.table->rows();
  table.row_bytes = lookup.row_bytes;
  table.width = lookup.width;
  table.pitch = plan.shapes[lookup.output][1];
  table.padding_row = lookup.padding_row;
  table.total = lookup.indices->elements();
  table.first_bag = lookup.first_bag;
  table.count = lookup.count;
  const int64_t checked =
      table.total / (plan.is_joined ? plan.tables.size() : 1) + (table.stored < 0 ? 0 : table.count);
  table.check_blocks = static_cast<int>(lesser<int64_t>(1 + checked / (8 * kBlock), FaultRecord::kBlocks));
  table.wraps = lookup.wraps;
  table.format = lookup.format;
  table.reduction = static_cast<uint8_t>(lookup.reduction);
  table.is_aligned = lookup.width % kColumns == 0 && reinterpret_cast<uintptr_t>(table.data) % 16 == 0;
  return table;
}

void add_checks(Context& context, const BagsPlan& plan, std::vector<Table>& all) {
  for (size_t k = 0; k < all.size(); ++k) {
    if (!plan.tables[k].segments) continue;
    all[k].bad_segment = context.add_check(
        [k, is_joined = plan.is_joined, rule = *plan.tables[k].segments](const Fault& fault) {
          const auto refuse = [&] {
            if (fault.position == rule.size) return rule.check_sum(fault.value, fault.value < 0);
            rule.refuse(fault.position, fault.value, fault.previous);
          };
          is_joined ? refuse() : in_table(k, refuse);
        });
  }
  for (size_t k = 0; k < all.size(); ++k) {
    // The tensor is gone by the time of the refusal, which needs only its shape.
    all[k].bad_index = context.add_check(
        [k, rule = plan.rule(plan.tables[k]), tensor = *plan.tables[k].indices](const Fault& fault) mutable {
          rule.tensor = &tensor;
          in_table(k, [&] { rule.refuse(fault.position, fault.value); });
        });
  }
}

template <int kCapacity>
void launch_tables(Context& context, const std::vector<Table>& all) {
  for (size_t done = 0; done < all.size();) {
    Tables<kCapacity> some{};
    int64_t blocks = 0;
    while (some.count < kCapacity && done < all.size()) {
      Table& table = some.each[some.count++] = all[done++];
      table.first_block = static_cast<int>(blocks);
      blocks += table.check_blocks + (table.width ? ceil_div<int64_t>(table.count, kBagsPerBlock) : 0);
    }
    launch_blocks(context.stream, tables_kernel<kCapacity>, blocks, some);
  }
}

}  // namespace
}  // namespace tables

void run(const EmbeddingBags& op, Context& context) {
  const BagsPlan plan(op, context.call);
  std::vector<char*> outputs;
  for (size_t k = 0; k < plan.shapes.size(); ++k) {
    outputs.push_back(static_cast<char*>(context.call.output(k, plan.shapes[k])));
    if (!context.call.has_output(k)) fail({"output bags[", k, "] is missing"});
  }
  std::vector<tables::Table> all;
  for (const Lookup& lookup : plan.tables) {
    tables::Table table = tables::describe(plan, all.size(), outputs[lookup.output]);
    if (lookup.segments) {
      const bool is_shared = plan.is_joined && !all.empty();
      table.scanned = is_shared ? all[0].scanned : tables::scan_if_many(context, *lookup.segments);
    }
    all.push_back(table);
  }
  tables::add_checks(context, plan, all);
  // A launch copies all of its parameters, which may take 32,764 bytes.
  all.size() <= 32 ? tables::launch_tables<32>(context, all) : tables::launch_tables<128>(context, all);
}

}  // namespace segops::cuda
