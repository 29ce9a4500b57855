#include "kernels/reduce.h"

#include "kernels/teams.h"

namespace segops::cuda {
namespace {

// Integers add and multiply as unsigned, where overflow wraps.
template <class Reducer, class V>
SEGOPS_DEVICE V wrapping(V a, V b) {
  if constexpr (std::is_integral_v<V>) {
    return static_cast<V>(Reducer::template combine<std::make_unsigned_t<V>>(a, b));
  } else {
    return Reducer::combine(a, b);
  }
}

// Which of an entry's weights applies to a column: `column / inner % stride`, unless there is a table.
struct WeightLayout {
  int64_t stride, inner;
  const int64_t* table;

  SEGOPS_DEVICE int64_t of(int64_t column) const { return table ? table[column] : column / inner % stride; }
};

// Sums have kernels of their own. The other reductions share one, whose choices hide behind the loads.
template <class T, bool kSums, int kPack>
struct Job {
  using A = Acc<T>;
  static constexpr bool kIsFloat = std::is_floating_point_v<A>;

  // A thread's result for a long segment.
  struct Partial {
    Wide<T> values[kPack];
    int64_t count;
  };

  const T *data, *weights, *initial, *empty_value;
  T* output;
  int64_t rows, width;
  Indices members, source;
  int64_t padding_row;
  WeightLayout weight_layout;
  Reduction reduction;
  bool include_initial;
  Partial* saved;

  template <class V>
  SEGOPS_DEVICE V start() const {
    if constexpr (kSums)
      return 0;
    else
      return reduction == Reduction::kProd  ? 1
             : reduction == Reduction::kMax ? Max::start<V>()
                                            : Min::start<V>();
  }

  template <class V>
  SEGOPS_DEVICE V combine(V a, V b) const {
    if constexpr (kSums) {
      return wrapping<Sum>(a, b);
    } else {
      const V extreme = reduction == Reduction::kMax ? Max::combine(a, b) : Min::combine(a, b);
      return reduction == Reduction::kProd ? wrapping<Product>(a, b) : extreme;
    }
  }

  SEGOPS_DEVICE void clear(Partial& partial) const {
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) partial.values[lane] = start<Wide<T>>();
    partial.count = 0;
  }

  SEGOPS_DEVICE void absorb(Partial& into, const Partial& other) const {
    SEGOPS_ROLLED for (int lane = 0; lane < kPack; ++lane) into.values[lane] =
        combine(into.values[lane], other.values[lane]);
    into.count += other.count;
  }

  // Turns entries into their rows, or into -1 for padding and bad indices.
  template <int kCount>
  SEGOPS_DEVICE void find_rows(int64_t (&at)[kCount]) const {
    look_up(source, at);
    SEGOPS_UNROLLED for (int k = 0; k < kCount; ++k) {
      const int64_t row = at[k] < 0 ? at[k] + rows : at[k];
      at[k] = row < rows && row != padding_row ? row : -1;
    }
  }

  // Writes a pack of the output, from the result of `count` rows.
  template <class V>
  SEGOPS_DEVICE void write(int64_t at, const V (&values)[kPack], int64_t count) const {
    Pack<T, kPack> pack;
    if (initial && (count == 0 || include_initial)) {
      pack = load_pack<kPack>(initial + at);
    } else {
      const T empty = count == 0 && empty_value ? *empty_value : narrow<T>(default_empty_value(reduction));
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) pack.lanes[lane] = empty;
    }
    if (count > 0) {
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        A value = static_cast<A>(include_initial ? combine<V>(widen(pack.lanes[lane]), values[lane])
                                                 : values[lane]);
        if constexpr (kSums && kIsFloat) {
          if (reduction == Reduction::kMean) value /= static_cast<A>(count + include_initial);
        }
        pack.lanes[lane] = narrow<T>(value);
      }
    }
    store_pack(output + at, pack);
  }
};

// Combines a share's rows, and returns how many there were besides padding. Whole warps call it.
//
// Threads that are side by side read the same rows. Where there are enough of them, each finds one row and
// its weight, in one access for the warp, and they exchange these by shuffles.
template <int kRows, class T, bool kSums, int kPack>
SEGOPS_DEVICE int accumulate(const Job<T, kSums, kPack>& job, const Schedule& schedule, Share share,
                             int64_t column, Acc<T> (&sums)[kPack]) {
  using A = Acc<T>;
  constexpr bool kIsFloat = std::is_floating_point_v<A>;
  SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) sums[lane] = job.template start<A>();
  const int across = schedule.across();
  const bool has_weights = kIsFloat && job.weights;
  const bool shares_lookups =
      (job.members.data || job.source.data) && across >= kRows && job.weight_layout.stride == 1;
  int steps = share.count;
  if (shares_lookups) {
    for (int distance = across; distance < kWarp; distance *= 2) {
      steps = greater(steps, __shfl_xor_sync(kWholeWarp, steps, distance));
    }
  }
  // A thread beyond the last column still finds rows for the others. It reads the first column, unused.
  if (column >= job.width) column = 0;
  const T* const data = job.data + column;
  const T* const weights =
      has_weights && job.weight_layout.stride > 1 ? job.weights + job.weight_layout.of(column) : job.weights;

  int count = 0;
  int64_t found_row[1] = {-1};
  A found_weight = 1;
  SEGOPS_ROLLED for (int from = 0; from < steps; from += kRows) {
    int64_t rows[kRows];
    A factors[kRows];
    SEGOPS_UNROLLED for (int k = 0; k < kRows; ++k) factors[k] = 1;
    if (shares_lookups) {
      if ((from & (across - 1)) == 0) {
        found_row[0] = -1;
        if (from + schedule.lane() < share.count) {
          find_entries(job.members, share, from + schedule.lane(), found_row);
          if (has_weights) found_weight = widen(weights[found_row[0]]);
          job.find_rows(found_row);
        }
      }
      SEGOPS_UNROLLED for (int k = 0; k < kRows; ++k) rows[k] =
          __shfl_sync(kWholeWarp, found_row[0], from + k, across);
      if (has_weights) {
        SEGOPS_UNROLLED for (int k = 0; k < kRows; ++k) factors[k] =
            __shfl_sync(kWholeWarp, found_weight, from + k, across);
      }
    } else {
      find_entries(job.members, share, from, rows);
      if (has_weights) {
        SEGOPS_UNROLLED for (int k = 0; k < kRows; ++k) factors[k] =
            widen(weights[rows[k] * job.weight_layout.stride]);
      }
      job.find_rows(rows);
      SEGOPS_UNROLLED for (int k = 0; k < kRows; ++k) rows[k] = from + k < share.count ? rows[k] : -1;
    }

    Pack<T, kPack> packs[kRows] = {};
    SEGOPS_UNROLLED for (int k = 0; k < kRows; ++k) {
      if (rows[k] >= 0) packs[k] = load_pack<kPack>(data + rows[k] * job.width);
    }
    SEGOPS_UNROLLED for (int k = 0; k < kRows; ++k) {
      if (rows[k] < 0) continue;
      ++count;
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        const A value = widen(packs[k].lanes[lane]);
        if constexpr (kSums && kIsFloat) {
          sums[lane] = multiply_add(value, factors[k], sums[lane]);
        } else {
          sums[lane] = job.combine(sums[lane], kIsFloat ? value * factors[k] : value);
        }
      }
    }
  }
  return count;
}

template <class T, bool kSums, int kPack>
SEGOPS_DEVICE void reduce_short(const Job<T, kSums, kPack>& job, const Schedule& schedule, TeamTask task) {
  using A = Acc<T>;
  A sums[kPack];
  int count = accumulate<kRowsAtOnce>(job, schedule, task.share, task.column, sums);
  SEGOPS_ROLLED for (int distance = schedule.across(); distance < schedule.team(); distance *= 2) {
    count += __shfl_xor_sync(kWholeWarp, count, distance);
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      sums[lane] = job.combine(sums[lane], __shfl_xor_sync(kWholeWarp, sums[lane], distance));
    }
  }
  if (task.is_leader && task.column < job.width)
    job.write(task.segment * job.width + task.column, sums, count);
}

// Blocks of rows combine in float64. Those sums are in shared memory, since registers would halve the
// occupancy.
template <class T, bool kSums, int kPack>
SEGOPS_DEVICE void reduce_long(const Job<T, kSums, kPack>& job, const Schedule& schedule, WindowTask task) {
  // Beside this function's own state, more rows of eight elements would not fit in the registers.
  constexpr int kRows = kPack > 4 ? kRowsAtOnce / 2 : kRowsAtOnce;
  __shared__ typename Job<T, kSums, kPack>::Partial partials[kBlock];
  schedule.for_each_piece(task, [&](int64_t segment, Range piece) {
    auto& mine = partials[threadIdx.x];
    job.clear(mine);
    schedule.for_each_share(piece, [&](Share share) {
      Acc<T> sums[kPack];
      mine.count += accumulate<kRows>(job, schedule, share, schedule.column_in(task.chunk), sums);
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        mine.values[lane] = job.template combine<Wide<T>>(mine.values[lane], sums[lane]);
      }
    });
    schedule.combine_in_block(job, partials);
    if (!schedule.is_whole(segment, piece) && !schedule.join_pieces(job, task, segment, partials, job.saved))
      return;
    const int64_t column = schedule.column_in(task.chunk);
    if (static_cast<int>(threadIdx.x) < schedule.across() && column < job.width) {
      job.write(segment * job.width + column, mine.values, mine.count);
    }
  });
}

// The common sums are held to 64 registers, so that half of a multiprocessor's warps have rows in flight.
template <class T, bool kSums>
constexpr int kResidentBlocks = !kSums || sizeof(T) > 4       ? 2
                                : std::is_same_v<T, Bfloat16> ? 3
                                                              : 4;

template <class T, bool kSums, int kPack>
SEGOPS_KERNEL_OF((kResidentBlocks<T, kSums>))
reduce_kernel(Checker checker, Schedule schedule, Job<T, kSums, kPack> job) {
  if (run_checks(checker)) return;
  unsigned block = blockIdx.x - checker.blocks();
  if (schedule.is_window_block(block)) {
    reduce_long(job, schedule, schedule.window_task(block));
  } else {
    reduce_short(job, schedule, schedule.team_task(block));
  }
}

// Adds one axis's share of the table to each column.
struct AddWeightAxis {
  int64_t* table;
  int64_t size, column_stride, weight_stride;

  SEGOPS_DEVICE void operator()(int64_t column) const {
    table[column] += column / column_stride % size * weight_stride;
  }
};

WeightLayout lay_out_weights(Context& context, const ReducePlan& plan) {
  const Tensor& data = plan.data;
  if (!plan.weights.tensor || plan.weights.stride == 1) return {1, data.width(), nullptr};
  const Tensor& weights = *plan.weights.tensor;
  size_t first = 1, last = weights.rank() - 1;
  while (weights.shape[first] == 1) ++first;
  while (weights.shape[last] == 1) --last;
  const int64_t inner = data.elements_from(last + 1);
  if (data.elements_from(first) == inner * plan.weights.stride) return {plan.weights.stride, inner, nullptr};

  // They are broadcast along an axis between two of their own. An upload of the table would have to wait.
  int64_t* table = context.scratch<int64_t>(data.width());
  context.clear(table, data.width() * sizeof(int64_t));
  for (size_t axis = first; axis <= last; ++axis) {
    if (weights.shape[axis] == 1) continue;
    for_each(context, data.width(),
             AddWeightAxis{table, data.shape[axis], data.elements_from(axis + 1),
                           weights.elements_from(axis + 1)});
  }
  return {plan.weights.stride, inner, table};
}

template <class T, bool kSums>
void reduce_as(Context& context, const ReducePlan& plan, const Selection& selection, void* output) {
  const int64_t width = plan.data.width();
  const WeightLayout layout = lay_out_weights(context, plan);
  // A pack has one weight, and `inner` divides the width.
  with_pack_size<T>(layout.inner, {plan.data.data, plan.initial, output}, [&](auto pack) {
    using Reducing = Job<T, kSums, decltype(pack)::value>;
    Schedule schedule(selection.groups.runs, width, kFullPack<T>, pack);
    const Reducing job{
        plan.data.as<T>(),
        plan.weights.tensor ? plan.weights.tensor->as<T>() : nullptr,
        static_cast<const T*>(plan.initial),
        static_cast<const T*>(plan.empty_value),
        static_cast<T*>(output),
        plan.data.rows(),
        width,
        selection.groups.members,
        selection.source,
        selection.padding_row,
        layout,
        plan.reduction,
        plan.include_initial,
        schedule.prepare_pieces<typename Reducing::Partial>(context, selection.groups.zeroed_counters)};
    const Checker checker = context.take_checker();
    launch_blocks(context.stream, reduce_kernel<T, kSums, decltype(pack)::value>,
                  checker.blocks() + schedule.blocks(), checker, schedule, job);
  });
}

}  // namespace

void reduce(Context& context, const ReducePlan& plan, const Selection& selection, void* output) {
  if (selection.groups.runs.count == 0 || plan.data.width() == 0) return;
  const auto as = [&](auto element) {
    using T = decltype(element);
    const bool sums = plan.reduction == Reduction::kSum || plan.reduction == Reduction::kMean;
    (sums ? reduce_as<T, true> : reduce_as<T, false>)(context, plan, selection, output);
  };
  is_float(plan.data.type) ? with_float_type(plan.data.type, as) : with_index_type(plan.data.type, as);
}

}  // namespace segops::cuda
