// The non-finite cases need no code: a NaN, or inf - inf, reaches the sum and so every row.
#include "core/reducers.h"
#include "kernels/reduce.h"
#include "kernels/teams.h"

namespace segops::cuda {
namespace {

// Short segments are measured and written in one go, while their rows are in the cache.
enum class Stage { kShortSegments, kMeasurePieces, kWritePieces };

SEGOPS_DEVICE float exponential(float x) { return expf(x); }
SEGOPS_DEVICE double exponential(double x) { return exp(x); }

// Rows that are all -inf add nothing to a sum, where subtracting their peak would give NaN.
template <class A>
SEGOPS_DEVICE A finite_floor(A peak) {
  return peak == Max::start<A>() ? 0 : peak;
}

template <class T>
struct Job {
  // The greatest value, and the sum of exp(value - peak).
  struct Statistics {
    Acc<T> peak;
    double sum;
  };

  const T* data;
  T* output;
  int64_t width;
  Indices rows;
  Statistics* statistics;

  SEGOPS_DEVICE Statistics nothing() const { return {Max::start<Acc<T>>(), 0}; }
  SEGOPS_DEVICE Statistics partial(int64_t piece, int64_t column) const {
    return statistics[piece * width + column];
  }
  SEGOPS_DEVICE Statistics merge(Statistics a, Statistics b) const {
    const Acc<T> peak = greater(a.peak, b.peak);
    const double base = finite_floor(peak);
    return {peak, a.sum * exponential(a.peak - base) + b.sum * exponential(b.peak - base)};
  }
  // Every piece gets the whole segment's.
  SEGOPS_DEVICE void finish(int64_t first, int64_t pieces, Stretch, int64_t column, int turn,
                            Statistics total) const {
    for (int64_t n = turn; n < pieces; n += kMergeTurns)
      statistics[Division::nth_piece(first, n) * width + column] = total;
  }
};

template <class T, int kPack>
SEGOPS_KERNEL softmax_kernel(Division division, Job<T> job, Stage stage) {
  using A = Acc<T>;
  const bool of_pieces = stage != Stage::kShortSegments;
  division.for_each_share<kPack>(of_pieces, [&](int64_t item, Stretch stretch, int64_t column, int turn) {
    const int step = division.depth;
    const auto each_row = [&](int64_t first, int64_t end, auto&& f) {
      for (int64_t p = first; p < end; p += step) {
        const int64_t at = job.rows[p] * job.width + column;
        f(at, load_pack<kPack>(job.data + at));
      }
    };
    const int64_t first = stretch.begin + turn;
    A peaks[kPack];
    double sums[kPack];
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      const auto known = stage == Stage::kWritePieces && stretch.segment >= 0
                             ? job.partial(item, column + lane)
                             : job.nothing();
      peaks[lane] = known.peak;
      sums[lane] = known.sum;
    }

    if (stage != Stage::kWritePieces) {
      each_row(first, stretch.end, [&](int64_t, Pack<T, kPack> pack) {
        SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) peaks[lane] =
            greater(peaks[lane], widen(pack.lanes[lane]));
      });
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        peaks[lane] = division.over_turns(peaks[lane], [](A a, A b) { return greater(a, b); });
      }
      for (int64_t block = first; block < stretch.end; block += kBlockRows * step) {
        A terms[kPack] = {};
        each_row(block, lesser(block + kBlockRows * step, stretch.end), [&](int64_t, Pack<T, kPack> pack) {
          SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
            terms[lane] += exponential(widen(pack.lanes[lane]) - finite_floor(peaks[lane]));
          }
        });
        SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) sums[lane] += terms[lane];
      }
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        sums[lane] = division.over_turns(sums[lane], [](double a, double b) { return a + b; });
      }
    }

    if (stage == Stage::kMeasurePieces) {
      if (stretch.segment < 0 || turn != 0) return;
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        job.statistics[item * job.width + column + lane] = {peaks[lane], sums[lane]};
      }
      return;
    }
    A scales[kPack];
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) scales[lane] = 1 / static_cast<A>(sums[lane]);
    each_row(first, stretch.end, [&](int64_t at, Pack<T, kPack> pack) {
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        pack.lanes[lane] = narrow<T>(exponential(widen(pack.lanes[lane]) - peaks[lane]) * scales[lane]);
      }
      store_pack(job.output + at, pack);
    });
  });
}

struct NextStart {
  Runs runs;
  int64_t begin;

  SEGOPS_DEVICE Move<int64_t> operator()(int64_t i) const {
    return {runs.offsets[count_below(runs.offsets, runs.count, begin + i)], i};
  }
};

// An empty segment costs a thread per column, and has no output to show for it. So where segments outnumber
// rows, this gives a run per row instead: the segment that starts there, or an empty one.
Runs at_most_one_run_per_row(Context& context, const Selection& selection) {
  const Runs runs = selection.groups.runs;
  const int64_t rows = selection.end - selection.begin;
  if (runs.count <= rows) return runs;
  int64_t* offsets = context.scratch<int64_t>(rows + 1);
  move_each(context, offsets, rows + 1, NextStart{runs, selection.begin});
  return {offsets, rows};
}

template <class T>
void softmax_as(Context& context, const Tensor& data, const Selection& selection, T* output) {
  const int64_t width = data.width();
  const Runs runs = at_most_one_run_per_row(context, selection);
  const Division division(runs, selection.begin, selection.end, width, kFullPack<T>);
  const Division deep = division.for_pieces();
  const Job<T> job{data.as<T>(), output, width, selection.groups.members,
                   context.scratch<typename Job<T>::Statistics>(division.pieces() * width)};
  with_pack_size<T>(width, {job.data, output}, [&](auto pack) {
    const auto kernel = softmax_kernel<T, decltype(pack)::value>;
    launch(context, kernel, division.threads(division.runs.count, pack), division, job,
           Stage::kShortSegments);
    launch(context, kernel, deep.threads(deep.pieces(), pack), deep, job, Stage::kMeasurePieces);
    merge_pieces(context, division, job);
    launch(context, kernel, deep.threads(deep.pieces(), pack), deep, job, Stage::kWritePieces);
  });
}

}  // namespace

void softmax(Context& context, const Tensor& data, const Selection& selection, void* output) {
  if (data.width() == 0 || selection.begin == selection.end) return;
  with_float_type(data.type, [&](auto element) {
    softmax_as(context, data, selection, static_cast<decltype(element)*>(output));
  });
}

}  // namespace segops::cuda
