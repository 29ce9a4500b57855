// The non-finite cases need no code: a NaN, or inf - inf, reaches the sum and so every row.
#include "kernels/reduce.h"
#include "kernels/teams.h"

namespace segops::cuda {
namespace {

SEGOPS_DEVICE float exponential(float x) { return expf(x); }
SEGOPS_DEVICE double exponential(double x) { return exp(x); }

// Rows that are all -inf add nothing to a sum, where subtracting their peak would give NaN.
template <class A>
SEGOPS_DEVICE A finite_or_zero(A peak) {
  return peak == Max::start<A>() ? 0 : peak;
}

// By column, the greatest value, and the sum of exp(value - peak).
template <class A, class Sum, int kPack>
struct Statistics {
  A peaks[kPack];
  Sum sums[kPack];
};

template <class T, int kPack>
struct Job {
  using A = Acc<T>;
  using Short = Statistics<A, A, kPack>;
  using Partial = Statistics<A, double, kPack>;

  const T* data;
  T* output;
  int64_t width;
  Indices members;
  Partial* saved;

  template <class Sum>
  SEGOPS_DEVICE void clear(Statistics<A, Sum, kPack>& statistics) const {
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      statistics.peaks[lane] = Max::start<A>();
      statistics.sums[lane] = 0;
    }
  }

  template <class Sum, class Other>
  SEGOPS_DEVICE void absorb(Statistics<A, Sum, kPack>& into, const Other& other) const {
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      const A peak = greater(into.peaks[lane], other.peaks[lane]), base = finite_or_zero(peak);
      into.sums[lane] = into.sums[lane] * exponential(into.peaks[lane] - base) +
                        other.sums[lane] * exponential(other.peaks[lane] - base);
      into.peaks[lane] = peak;
    }
  }

  // Calls `f(packs, their offsets, how many of them count)` for a share's rows, several at a time.
  template <class F>
  SEGOPS_DEVICE void for_each_batch(Share share, int64_t column, F&& f) const {
    if (column >= width) return;
    SEGOPS_ROLLED for (int from = 0; from < share.count; from += kRowsAtOnce) {
      int64_t at[kRowsAtOnce];
      Pack<T, kPack> packs[kRowsAtOnce];
      find_entries(members, share, from, at);
      SEGOPS_UNROLLED for (int k = 0; k < kRowsAtOnce; ++k) {
        at[k] = at[k] * width + column;
        packs[k] = load_pack<kPack>(data + at[k]);
      }
      f(packs, at, share.count - from);
    }
  }

  // In one pass: the sum so far is rescaled whenever the peak may have risen.
  SEGOPS_DEVICE Short measure(Share share, int64_t column) const {
    Short found;
    clear(found);
    for_each_batch(share, column, [&](auto& packs, auto&, int count) {
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
        A peak = found.peaks[lane];
        SEGOPS_UNROLLED for (int k = 0; k < kRowsAtOnce; ++k) peak =
            greater(peak, widen(packs[k].lanes[lane]));
        const A base = finite_or_zero(peak);
        A sum = found.sums[lane] * exponential(found.peaks[lane] - base);
        SEGOPS_UNROLLED for (int k = 0; k < kRowsAtOnce; ++k) {
          const A term = exponential(widen(packs[k].lanes[lane]) - base);
          sum += k < count ? term : 0;
        }
        found.peaks[lane] = peak;
        found.sums[lane] = sum;
      }
    });
    return found;
  }

  template <class Totals>
  SEGOPS_DEVICE void write(Share share, int64_t column, const Totals& totals) const {
    A peaks[kPack], scales[kPack];
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      peaks[lane] = totals.peaks[lane];
      scales[lane] = 1 / static_cast<A>(totals.sums[lane]);
    }
    for_each_batch(share, column, [&](auto& packs, auto& at, int count) {
      SEGOPS_UNROLLED for (int k = 0; k < kRowsAtOnce; ++k) {
        if (k >= count) break;
        SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
          packs[k].lanes[lane] =
              narrow<T>(exponential(widen(packs[k].lanes[lane]) - peaks[lane]) * scales[lane]);
        }
        store_pack(output + at[k], packs[k]);
      }
    });
  }
};

// Short segments are measured and written in one go, while their rows are in the cache.
template <class T, int kPack>
SEGOPS_KERNEL_OF(sizeof(T) == 4 ? 3 : 2)
short_softmax_kernel(Checker checker, Schedule schedule, Job<T, kPack> job) {
  if (run_checks(checker)) return;
  const TeamTask task = schedule.team_task(blockIdx.x - checker.blocks());
  auto totals = job.measure(task.share, task.column);
  SEGOPS_ROLLED for (int distance = schedule.across(); distance < schedule.team(); distance *= 2) {
    decltype(totals) other;
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      other.peaks[lane] = __shfl_xor_sync(kWholeWarp, totals.peaks[lane], distance);
      other.sums[lane] = __shfl_xor_sync(kWholeWarp, totals.sums[lane], distance);
    }
    job.absorb(totals, other);
  }
  job.write(task.share, task.column, totals);
}

// So are long ones within a window. Those that cross windows are measured in the first of two launches, which
// leaves their totals in their first piece's slot, and are written in the second.
template <class T, int kPack>
SEGOPS_KERNEL_OF(sizeof(T) == 4 ? 2 : 1)
long_softmax_kernel(Schedule schedule, Job<T, kPack> job, bool is_second) {
  __shared__ typename Job<T, kPack>::Partial partials[kBlock];
  const WindowTask task = schedule.window_task(blockIdx.x);
  const int64_t column = schedule.column_in(task.chunk);
  schedule.for_each_piece(task, [&](int64_t segment, Range piece) {
    const bool is_whole = schedule.is_whole(segment, piece);
    const int first_slot = schedule.slot(schedule.first_window(segment), task.chunk, true);
    if (is_second) {
      if (is_whole) return;
    } else {
      __syncthreads();  // The last piece's totals have been read.
      job.clear(partials[threadIdx.x]);
      schedule.for_each_share(
          piece, [&](Share share) { job.absorb(partials[threadIdx.x], job.measure(share, column)); });
      schedule.combine_in_block(job, partials);
      if (!is_whole) {
        if (schedule.join_pieces(job, task, segment, partials, job.saved) &&
            static_cast<int>(threadIdx.x) < schedule.across()) {
          job.saved[first_slot] = partials[threadIdx.x];
        }
        return;
      }
    }
    const auto& totals = is_second ? job.saved[first_slot] : partials[schedule.lane()];
    schedule.for_each_share(piece, [&](Share share) { job.write(share, column, totals); });
  });
}

struct NextStart {
  Runs runs;
  int64_t* offsets;

  SEGOPS_DEVICE void operator()(int64_t row) const {
    offsets[row] = runs[count_below(runs, runs.count, row)];
  }
};

// An empty segment costs a thread per column, and has no output to show for it. So where segments outnumber
// rows, this gives a run per row instead: the segment that starts there, or an empty one.
Runs at_most_one_run_per_row(Context& context, Runs runs) {
  if (runs.count <= runs.rows) return runs;
  int64_t* offsets = context.scratch<int64_t>(runs.rows + 1);
  for_each(context, runs.rows + 1, NextStart{runs, offsets});
  return {offsets, runs.rows + 1, runs.rows, runs.rows};
}

template <class T>
void softmax_as(Context& context, const Tensor& data, const Groups& groups, T* output) {
  const Runs runs = at_most_one_run_per_row(context, groups.runs);
  with_pack_size<T>(data.width(), {data.data, output}, [&](auto pack) {
    constexpr int kPack = decltype(pack)::value;
    Schedule schedule(runs, data.width(), kFullPack<T>, kPack);
    const Job<T, kPack> job{
        data.as<T>(), output, data.width(), groups.members,
        schedule.prepare_pieces<typename Job<T, kPack>::Partial>(context, groups.zeroed_counters)};
    const Checker checker = context.take_checker();
    launch_blocks(context.stream, short_softmax_kernel<T, kPack>, checker.blocks() + schedule.team_blocks,
                  checker, schedule, job);
    launch_blocks(context.stream, long_softmax_kernel<T, kPack>, schedule.window_blocks, schedule, job,
                  false);
    if (job.saved)
      launch_blocks(context.stream, long_softmax_kernel<T, kPack>, schedule.window_blocks, schedule, job,
                    true);
  });
}

}  // namespace

void softmax(Context& context, const Tensor& data, const Groups& groups, void* output) {
  if (data.elements() == 0 || groups.runs.count == 0) return;
  with_float_type(data.type, [&](auto element) {
    softmax_as(context, data, groups, static_cast<decltype(element)*>(output));
  });
}

}  // namespace segops::cuda
