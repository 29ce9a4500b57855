// The bags of all tables are laid end to end, and scheduled as the segments of one reduction.
#include "cpu/common/schedule.h"
#include "cpu/engine/table_tile.h"

namespace segops::cpu::SEGOPS_ISA {
namespace tables {
namespace {

constexpr int64_t kMostColumns = kMostVectors * kStep;

// Calls `f(column)` with the first column of each pass, for as long as it returns true.
template <class F>
bool each_pass(const Table& table, F&& f) {
  for (int64_t column = 0; column < table.width; column += table.pass_columns) {
    if (!f(lesser(column, table.width - table.pass_columns))) return false;
  }
  return true;
}

// Combines positions [begin, end) into a pass of `totals`, a block at a time. Returns the count of entries.
int64_t pool_long(const Table& table, int64_t begin, int64_t end, int64_t column, double* totals) {
  const AnyReducer reducer{table.reduction};
  std::fill_n(totals, table.pass_columns, reducer.start<double>());
  int64_t entries = 0;
  for (float block[kMostColumns]; begin < end; begin += kBlockRows) {
    const int64_t bounds[] = {begin, lesser(begin + kBlockRows, end)};
    if (table.pool(table, {bounds, 0, 1, end, column, block, &entries}) == kBadIndex) return kBadIndex;
    fold<float>(reducer, totals, block, table.pass_columns);
  }
  return entries;
}

void finish_long(const Table& table, float* output, const double* totals, int64_t columns, int64_t entries) {
  const double divisor = table.reduction == Reduction::kMean ? static_cast<double>(entries) : 1;
  for (int64_t c = 0; c < columns; ++c)
    output[c] = entries ? static_cast<float>(totals[c] / divisor) : table.empty_value;
}

float* row_of(const Table& table, int64_t bag) {
  return table.output + (bag - table.first_bag) * table.pitch;
}

// Finishes those of the bags [first, last) that are no longer than a piece.
bool pool_bags(const Table& table, const int64_t* offsets, int64_t first, int64_t last, int64_t piece_rows) {
  // Wide rows take a few bags at a time, so that a pass finds what the processor fetched past the one before.
  const int64_t group_rows = table.pass_columns < table.width ? 32 : INT64_MAX;
  for (int64_t stop = last; first < last; first = stop) {
    if (group_rows < INT64_MAX) {
      for (stop = first + 1; stop < last && offsets[stop] - offsets[first] < group_rows;) ++stop;
    }
    const bool is_valid = each_pass(table, [&](int64_t column) {
      for (int64_t bag = first; bag < stop; ++bag) {
        bag = table.pool(table, {offsets, bag, stop, offsets[last], column, row_of(table, bag) + column});
        if (bag == kBadIndex) return false;
        if (bag == stop || offsets[bag + 1] - offsets[bag] > piece_rows) continue;
        double totals[kMostColumns];
        const int64_t entries = pool_long(table, offsets[bag], offsets[bag + 1], column, totals);
        if (entries == kBadIndex) return false;
        finish_long(table, row_of(table, bag) + column, totals, table.pass_columns, entries);
      }
      return true;
    });
    if (!is_valid) return false;
  }
  return true;
}

// Asks for the rows that come too early for the table's own prefetches.
void prefetch_first(const Table& table, int64_t begin, int64_t end) {
  const int64_t bytes = table.row_bytes * table.pass_columns / table.width;
  for (int64_t p = begin; p < lesser(begin + table.ahead, end); ++p) {
    const uintptr_t row =
        address(table.data) + static_cast<uint64_t>(table.indices[p + table.shift]) * table.row_bytes;
    for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch<1>(row + at);
    prefetch<1>(row + bytes - 1);
  }
}

// Each table's own boundaries. Those of [N, L] indices have no offsets.
std::vector<Runs> read_all_runs(Context& context, const BagsPlan& plan) {
  std::vector<Runs> all;
  all.reserve(plan.tables.size());
  const int64_t* joined = plan.is_joined ? read_runs(context, *plan.tables[0].segments).offsets : nullptr;
  for (const Lookup& lookup : plan.tables) {
    Runs runs{joined ? joined + lookup.first_bag : nullptr, lookup.count};
    if (!joined && lookup.segments)
      in_table(all.size(), [&] { runs = read_runs(context, *lookup.segments); });
    all.push_back(runs);
  }
  return all;
}

void check_indices(const BagsPlan& plan, const std::vector<Runs>& runs, bool only_unread) {
  for (size_t k = 0; k < runs.size(); ++k) {
    const Lookup& lookup = plan.tables[k];
    if (only_unread && lookup.width) continue;
    const IndexRule rule = plan.rule(lookup);
    const Indices values = lookup.indices->indices();
    const int64_t end = runs[k].offsets ? runs[k].end() : lookup.indices->elements();
    for (int64_t p = runs[k].offsets ? runs[k].begin() : 0; p < end; ++p) {
      if (!rule.accepts(values[p])) in_table(k, [&] { rule.refuse(p, values[p]); });
    }
  }
}

template <class From, class To>
void convert(Context& context, const From* from, To* to, int64_t count) {
  context.parallel_ranges(count, sizeof(float), [=](int64_t i, int64_t end) {
    for (; i + kLanes<float> <= end; i += kLanes<float>) store(to + i, load(from + i));
    for (; i < end; ++i) store_one(to + i, load_one(from + i));
  });
}

// The tiles take and give float32 alone.
const float* widened(Context& context, const Tensor& tensor) {
  if (!tensor || tensor.type == DType::kFloat32) return tensor.as<float>();
  float* const copy = context.scratch<float>(tensor.elements());
  with_narrow_float_type(tensor.type, [&](auto element) {
    convert(context, tensor.as<decltype(element)>(), copy, tensor.elements());
  });
  return copy;
}

struct Work {
  std::vector<Table> tables;  // Those that have something to write.
  Runs runs;
  int64_t row_cost;  // The mean, in bytes of memory traffic.
  bool is_small = true;

  const Table* table_of(int64_t bag) const {
    const auto is_before = [&](const Table& table) { return table.end_bag <= bag; };
    return tables.data() + (std::partition_point(tables.begin(), tables.end(), is_before) - tables.begin());
  }
};

Work lay_out(Context& context, const BagsPlan& plan, const std::vector<Runs>& own, float* const* outputs) {
  constexpr int64_t kCachedBytes = 256 << 10, kBytesAhead = 6144;
  int64_t bags = 0;
  for (const Lookup& lookup : plan.tables) bags += lookup.width ? lookup.count : 0;
  int64_t* const offsets = context.scratch<int64_t>(bags + 1);
  Work work{{}, {offsets, bags}, 0};
  work.tables.reserve(own.size());
  const float *const empty_values = widened(context, plan.empty_values), *weights = nullptr;
  const Tensor* last = nullptr;  // Neighbouring tables may share their weights.
  double cost = 0;
  int64_t bag = offsets[0] = 0;
  for (size_t k = 0; k < own.size(); ++k) {
    const Lookup& lookup = plan.tables[k];
    if (lookup.width == 0 || lookup.count == 0) continue;
    const int64_t start = offsets[bag], shift = (own[k].offsets ? own[k].begin() : 0) - start;
    for (int64_t i = 1; i <= lookup.count; ++i)
      offsets[bag + i] = (own[k].offsets ? own[k].offsets[i] : i * lookup.indices->shape[1]) - shift;
    if (const Tensor* given = lookup.weights) {
      if (!last || last->data != given->data || last->shape != given->shape)
        weights = widened(context, *given);
      last = given;
    }
    Table& table = work.tables.emplace_back(Table{
        lookup.table->as<char>(), lookup.table->rows(), lookup.row_bytes, lookup.width,
        lookup.indices->indices(), lookup.weights ? weights : nullptr, shift, lookup.padding_row,
        lookup.wraps, lookup.reduction,
        empty_values ? empty_values[k] : static_cast<float>(default_empty_value(lookup.reduction)),
        outputs[lookup.output] + lookup.column, plan.shapes[lookup.output][1], bag, bag + lookup.count});
    choose_pool(table, lookup.format);
    if (table.rows * table.row_bytes > kCachedBytes) {
      const int64_t pass_bytes = table.row_bytes * table.pass_columns / table.width;
      table.ahead = std::clamp<int64_t>(kBytesAhead / pass_bytes, 8, 32);
    }
    bag += lookup.count;
    // Rows often come from the cache, at three times the speed that a task's size reckons with. A narrow one
    // takes as long as a wider one would.
    const int64_t row_cost = greater<int64_t>(lookup.row_bytes, lesser<int64_t>(lookup.width * 16, 128)) / 3;
    cost += static_cast<double>(offsets[bag] - start + lookup.count) * static_cast<double>(row_cost);
  }
  work.row_cost = bags ? static_cast<int64_t>(cost / static_cast<double>(offsets[bags] + bags)) : 0;
  work.is_small = task_count(static_cast<int64_t>(lesser(cost, 1e18))) == 1;
  return work;
}

// Returns false, with the outputs unfinished, if an index is out of range.
bool pool_all(Context& context, const Work& work) {
  const int64_t* const offsets = work.runs.offsets;
  const Schedule schedule(work.runs, 1, work.row_cost, 1);
  const int64_t pieces = schedule.piece_count();
  const auto owner = [&](int64_t piece) -> const Table& {
    return *work.table_of(schedule.long_segments[schedule.pieces[piece].owner].segment);
  };
  int64_t *const starts = context.scratch<int64_t>(pieces + 1), *const entries =
                                                                    context.scratch<int64_t>(pieces);
  starts[0] = 0;
  for (int64_t piece = 0; piece < pieces; ++piece) starts[piece + 1] = starts[piece] + owner(piece).width;
  double* const partials = context.scratch<double>(starts[pieces]);

  std::atomic<bool> is_valid = true;
  const auto pool_unit = [&](int64_t unit) {
    if (unit < pieces) {
      const Table& table = owner(unit);
      const int64_t* bounds = schedule.pieces[unit].bounds;
      const auto pool_piece = [&](int64_t column) {
        entries[unit] = pool_long(table, bounds[0], bounds[1], column, partials + starts[unit] + column);
        return entries[unit] != kBadIndex;
      };
      if (!each_pass(table, pool_piece)) is_valid = false;
      return;
    }
    const int64_t last = schedule.first_segment(unit - pieces + 1);
    int64_t first = schedule.first_segment(unit - pieces);
    for (const Table* table = work.table_of(first); first < last; first = table++->end_bag) {
      const int64_t stop = lesser(last, table->end_bag);
      prefetch_first(*table, offsets[first], offsets[stop]);
      if (!pool_bags(*table, offsets, first, stop, schedule.piece_rows)) is_valid = false;
    }
  };
  // The schedule takes no row to be as cheap as the narrowest are.
  if (work.is_small) {
    for (int64_t unit = 0; unit < pieces + schedule.batches; ++unit) pool_unit(unit);
  } else {
    context.parallel(pieces + schedule.batches, pool_unit);
  }
  if (!is_valid) return false;

  for (const Schedule::LongSegment& whole : schedule.long_segments) {
    const Table& table = *work.table_of(whole.segment);
    double* const totals = partials + starts[whole.first_piece];
    for (int64_t piece = whole.first_piece + 1; piece < whole.end_piece; ++piece) {
      fold<double>({table.reduction}, totals, partials + starts[piece], table.width);
      entries[whole.first_piece] += entries[piece];
    }
    finish_long(table, row_of(table, whole.segment), totals, table.width, entries[whole.first_piece]);
  }
  return true;
}

}  // namespace
}  // namespace tables

void run(const EmbeddingBags& op, Context& context) {
  const BagsPlan plan(op, context.call);
  const std::vector<Runs> runs = tables::read_all_runs(context, plan);
  float** const outputs = context.scratch<float*>(plan.shapes.size());
  void** const results = context.scratch<void*>(plan.shapes.size());
  const bool is_half = plan.type != DType::kFloat32;
  const auto elements = [&](size_t k) { return plan.shapes[k][0] * plan.shapes[k][1]; };
  for (size_t k = 0; k < plan.shapes.size(); ++k) {
    results[k] = context.call.output(k, plan.shapes[k]);
    if (!context.call.has_output(k)) fail({"output bags[", k, "] is missing"});
    outputs[k] = is_half ? context.scratch<float>(elements(k)) : static_cast<float*>(results[k]);
  }
  const tables::Work work = tables::lay_out(context, plan, runs, outputs);
  // Indices are checked as they are read, and scanned only if that fails.
  tables::check_indices(plan, runs, work.tables.empty() || tables::pool_all(context, work));
  for (size_t k = 0; is_half && k < plan.shapes.size(); ++k) {
    with_narrow_float_type(plan.type, [&](auto element) {
      tables::convert(context, outputs[k], static_cast<decltype(element)*>(results[k]), elements(k));
    });
  }
}

}  // namespace segops::cpu::SEGOPS_ISA
