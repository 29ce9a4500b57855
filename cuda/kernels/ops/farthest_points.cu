// A block for each segment measures all its points against each new point of the sample.
#include "core/plans/farthest_points.h"
#include "kernels/clouds.h"
#include "kernels/scan.h"

namespace segops::cuda {
namespace {

struct PlaceSamples {
  Runs clouds;
  SampleSizes sizes;
  int64_t* places;

  SEGOPS_DEVICE uint64_t value(int64_t s) const { return sizes(s, clouds[s + 1] - clouds[s]); }
  SEGOPS_DEVICE void place(int64_t s, uint64_t, uint64_t before) const { places[s] = before; }
  SEGOPS_DEVICE void finish(Totals all) const { places[clouds.count] = all.sum; }
};

// Gives every thread the least of the block's.
template <class A>
SEGOPS_DEVICE Candidate<A> least_of_block(Candidate<A> mine) {
  __shared__ Candidate<A> of_warps[kBlock / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const Candidate<A> other{__shfl_xor_sync(kWholeWarp, mine.square, distance),
                             __shfl_xor_sync(kWholeWarp, mine.row, distance)};
    if (other < mine) mine = other;
  }
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = mine;
  __syncthreads();
  for (const Candidate<A>& other : of_warps) {
    if (other < mine) mine = other;
  }
  __syncthreads();
  return mine;
}

// `nearest` has each point's squared distance from the sample. Without axes there is none.
template <class A>
SEGOPS_KERNEL sample_kernel(const A* points, int64_t axes, Runs clouds, const int64_t* places, A* nearest,
                            int64_t* index) {
  for (int64_t segment = blockIdx.x; segment < clouds.count; segment += gridDim.x) {
    const int64_t first = clouds[segment], last = clouds[segment + 1], end = places[segment + 1];
    int64_t place = places[segment], chosen = first;
    for (; axes > 0 && place + 1 < end; ++place) {
      if (threadIdx.x == 0) index[place] = chosen;
      Candidate<A> farthest{0, static_cast<uint32_t>(first)};  // Its square is negated.
      for (int64_t row = first + threadIdx.x; row < last; row += kBlock) {
        const A* point = points + row * axes;
        const A known = place > places[segment] ? nearest[row] : is_finite(point, axes) ? HUGE_VALF : 0;
        const A square = nearest[row] = lesser(known, squared_distance(point, points + chosen * axes, axes));
        if (-square < farthest.square) farthest = {-square, static_cast<uint32_t>(row)};
      }
      farthest = least_of_block(farthest);
      chosen = farthest.row;
      if (farthest.square == 0) {
        ++place;
        break;
      }
    }
    for (place += threadIdx.x; place < end; place += kBlock) index[place] = chosen;
  }
}

template <class A>
void sample_clouds(Context& context, const SamplePlan& plan) {
  const bool waits = plan.segments || plan.counts;
  if (waits) context.prepare_to_wait();
  const int64_t rows = plan.points.rows();
  const Runs clouds = read_clouds(context, plan.segments, rows);
  if (plan.counts) check_segments(context, *plan.counts);
  int64_t* places = context.scratch<int64_t>(clouds.count + 1);
  scan(context, clouds.count, PlaceSamples{clouds, plan.sizes, places});
  const int64_t total = waits ? context.download(places + clouds.count) : plan.sizes(0, rows);
  auto* index = static_cast<int64_t*>(context.call.output(0, {total}));
  if (total == 0) return;
  launch(context, sample_kernel<A>, clouds.count * kBlock, widened<A>(context, plan.points), plan.axes,
         clouds, places, context.scratch<A>(plan.axes ? rows : 0), index);
}

}  // namespace

void run(const FarthestPoints& op, Context& context) {
  const SamplePlan plan(op, context.call);
  (plan.points.type == DType::kFloat64 ? sample_clouds<double> : sample_clouds<float>)(context, plan);
}

}  // namespace segops::cuda
