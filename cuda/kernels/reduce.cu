#include "kernels/reduce.h"

#include "core/reducers.h"
#include "kernels/teams.h"

namespace segops::cuda {
namespace {

// Rows whose loads are in flight together, per thread.
constexpr int kRowsAtOnce = 4;

template <class T, class Reducer>
struct Job {
  struct Partial {
    Wide<T> value;
    int64_t count;
  };

  const T *data, *weights, *initial, *empty_value;
  T* output;
  int64_t rows, width;
  Indices members, source;
  int64_t padding_row;
  int64_t weight_stride;
  const int64_t* weight_of_column;  // Null if each entry has one weight.
  Reduction reduction;
  bool include_initial;
  Wide<T>* partial_values;
  int64_t* partial_counts;

  SEGOPS_DEVICE T result(int64_t at, Wide<T> value, int64_t count) const {
    if (count == 0)
      return initial ? initial[at] : empty_value ? *empty_value : narrow<T>(reduction == Reduction::kProd);
    if (include_initial) value = Reducer::template combine<Wide<T>>(widen(initial[at]), value);
    if constexpr (std::is_same_v<Reducer, Sum> && std::is_floating_point_v<Acc<T>>) {
      if (reduction == Reduction::kMean)
        return narrow<T>(static_cast<Acc<T>>(value) / static_cast<Acc<T>>(count + include_initial));
    }
    return narrow<T>(static_cast<Acc<T>>(value));
  }

  SEGOPS_DEVICE Partial nothing() const { return {Reducer::template start<Wide<T>>(), 0}; }
  SEGOPS_DEVICE Partial partial(int64_t piece, int64_t column) const {
    return {partial_values[piece * width + column], partial_counts[piece]};
  }
  SEGOPS_DEVICE Partial merge(Partial a, Partial b) const {
    return {Reducer::combine(a.value, b.value), a.count + b.count};
  }
  SEGOPS_DEVICE void finish(int64_t, int64_t, Stretch whole, int64_t column, int turn, Partial total) const {
    const int64_t at = whole.segment * width + column;
    if (turn == 0) output[at] = result(at, total.value, total.count);
  }
};

// Combines up to kBlockRows rows from `first` on, `step` apart, and returns how many were not padding.
template <class T, class Reducer, int kPack>
SEGOPS_DEVICE int accumulate(const Job<T, Reducer>& job, int64_t first, int64_t end, int step, int64_t column,
                             Acc<T> (&sums)[kPack]) {
  int count = 0;
  for (int64_t p = first; p < lesser(end, first + kBlockRows * step); p += kRowsAtOnce * step) {
    int64_t entries[kRowsAtOnce];
    Pack<T, kPack> packs[kRowsAtOnce];
    SEGOPS_UNROLLED for (int k = 0; k < kRowsAtOnce; ++k) {
      // Past the end, the last row is loaded again and dropped, which keeps the loads free of branches.
      const int64_t entry = job.members[lesser(p + k * step, end - 1)], given = job.source[entry];
      const int64_t row = given < 0 ? given + job.rows : given;
      packs[k] = load_pack<kPack>(job.data + row * job.width + column);
      entries[k] = p + k * step < end && row != job.padding_row ? entry : -1;
    }
    SEGOPS_UNROLLED for (int k = 0; k < kRowsAtOnce; ++k) {
      if (entries[k] < 0) continue;
      ++count;
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        Acc<T> value = widen(packs[k].lanes[lane]);
        if constexpr (std::is_floating_point_v<Acc<T>>) {
          if (job.weights) {
            const int64_t which = job.weight_of_column ? job.weight_of_column[column + lane] : 0;
            value *= widen(job.weights[entries[k] * job.weight_stride + which]);
          }
        }
        sums[lane] = Reducer::combine(sums[lane], value);
      }
    }
  }
  return count;
}

template <class T, class Reducer, int kPack>
SEGOPS_KERNEL reduce_kernel(Division division, Job<T, Reducer> job, bool of_pieces) {
  division.for_each_share<kPack>(of_pieces, [&](int64_t item, Stretch stretch, int64_t column, int turn) {
    Wide<T> totals[kPack];
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) totals[lane] = job.nothing().value;
    int64_t count = 0;
    for (int64_t first = stretch.begin + turn; first < stretch.end; first += kBlockRows * division.depth) {
      Acc<T> sums[kPack];
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) sums[lane] = Reducer::template start<Acc<T>>();
      count += accumulate(job, first, stretch.end, division.depth, column, sums);
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        totals[lane] = Reducer::template combine<Wide<T>>(totals[lane], sums[lane]);
      }
    }
    count = division.over_turns(count, [](int64_t a, int64_t b) { return a + b; });
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      totals[lane] =
          division.over_turns(totals[lane], [](Wide<T> a, Wide<T> b) { return Reducer::combine(a, b); });
    }
    if (stretch.segment < 0 || turn != 0) return;

    const int64_t at = item * job.width + column;
    if (of_pieces) {
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) job.partial_values[at + lane] = totals[lane];
      if (column == 0) job.partial_counts[item] = count;
      return;
    }
    Pack<T, kPack> results;
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) results.lanes[lane] =
        job.result(at + lane, totals[lane], count);
    store_pack(job.output + at, results);
  });
}

// Adds one axis's share of `weight_of_column` to each column.
struct AddWeightAxis {
  int64_t* map;
  int64_t size, column_stride, weight_stride;

  SEGOPS_DEVICE void operator()(int64_t column) const {
    map[column] += column / column_stride % size * weight_stride;
  }
};

// Made on the device, since an upload would have to wait for the stream.
const int64_t* make_weight_map(Context& context, const ReducePlan& plan) {
  if (!plan.weights.tensor || plan.weights.stride == 1) return nullptr;
  const Tensor &data = plan.data, &weights = *plan.weights.tensor;
  int64_t* map = context.scratch<int64_t>(data.width());
  context.clear(map, data.width() * sizeof(int64_t));
  for (size_t axis = 1; axis < weights.rank(); ++axis) {
    if (weights.shape[axis] == 1) continue;
    for_each(
        context, data.width(),
        AddWeightAxis{map, data.shape[axis], data.elements_from(axis + 1), weights.elements_from(axis + 1)});
  }
  return map;
}

template <class T, class Reducer>
void reduce_as(Context& context, const ReducePlan& plan, const Selection& selection, void* output) {
  const int64_t width = plan.data.width();
  const Division division(selection.groups.runs, selection.begin, selection.end, width, kFullPack<T>);
  const Job<T, Reducer> job{plan.data.as<T>(),
                            plan.weights.tensor ? plan.weights.tensor->as<T>() : nullptr,
                            static_cast<const T*>(plan.initial),
                            static_cast<const T*>(plan.empty_value),
                            static_cast<T*>(output),
                            plan.data.rows(),
                            width,
                            selection.groups.members,
                            selection.source,
                            selection.padding_row,
                            plan.weights.stride,
                            make_weight_map(context, plan),
                            plan.reduction,
                            plan.include_initial,
                            context.scratch<Wide<T>>(division.pieces() * width),
                            context.scratch<int64_t>(division.pieces())};
  with_pack_size<T>(width, {job.data, output}, [&](auto pack) {
    const auto kernel = reduce_kernel<T, Reducer, decltype(pack)::value>;
    const Division deep = division.for_pieces();
    launch(context, kernel, division.threads(division.runs.count, pack), division, job, false);
    launch(context, kernel, deep.threads(deep.pieces(), pack), deep, job, true);
  });
  merge_pieces(context, division, job);
}

}  // namespace

Selection select_runs(Context& context, const SegmentsPlan& segments, const Ids* indices) {
  Survey survey(context);
  const Runs runs = survey.check_segments(segments);
  if (indices) survey.check_ids(*indices);
  const Report report = survey.finish();
  return {{runs, {}}, static_cast<int64_t>(report.begin), static_cast<int64_t>(report.end)};
}

void reduce(Context& context, const ReducePlan& plan, const Selection& selection, void* output) {
  if (selection.groups.runs.count == 0 || plan.data.width() == 0) return;
  with_reducer(plan.data.type, plan.reduction, [&](auto element, auto reducer) {
    reduce_as<decltype(element), decltype(reducer)>(context, plan, selection, output);
  });
}

void scatter(Context& context, const ScatterPlan& plan, const IndexRule* source) {
  const Ids ids(plan.index);
  Survey survey(context);
  if (source) survey.check_ids(Ids(*source));
  survey.check_ids(ids);
  const Report::OfIds found = survey.finish().ids[source ? 1 : 0];
  const int64_t count = plan.count.value_or(static_cast<int64_t>(found.count));
  void* output = context.call.output(0, plan.reduce.data.with_leading({count}));
  if (count == 0 || plan.reduce.data.width() == 0) return;
  const Groups groups = group_dense(context, ids, count, !found.is_unsorted);
  reduce(context, plan.reduce, {groups, 0, ids.size, source ? source->tensor->indices() : Indices()}, output);
}

}  // namespace segops::cuda
