// A thread for each query counts its neighbours, which gives the outputs their size, and then finds them.
#include "core/plans/neighbors.h"
#include "kernels/cloud_tree.h"
#include "kernels/scan.h"

namespace segops::cuda {
namespace {

template <class A>
struct NeighborJob {
  CloudTree<A> tree;
  const A* queries;
  Runs clouds, asking;
  A limit;
  int64_t k;
  bool skip_self;
  int64_t* places;  // Each query's count, and then where its pairs start.
};

template <class A>
struct Counter {
  const CloudTree<A>& tree;
  const A* at;
  A limit;
  int64_t enough, found;

  SEGOPS_DEVICE bool enters(int64_t node, bool is_whole) {
    if (found >= enough || !(tree.nearest(node, at).square < limit)) return false;
    if (!is_whole || !(tree.farthest(node, at) < limit)) return true;
    found += tree.summaries[node].count;
    return false;
  }
  SEGOPS_DEVICE void take(Candidate<A> candidate) { found += candidate.square < limit; }
};

template <class A>
struct CountNeighbors {
  NeighborJob<A> job;

  SEGOPS_DEVICE void operator()(int64_t query) const {
    const int64_t segment = segment_of(job.asking, query), axes = job.tree.axes;
    const A* at = job.queries + query * axes;
    job.places[query] = 0;
    if (segment < 0 || segment == job.asking.count || !is_finite(at, axes)) return;
    const int64_t first = job.clouds[segment], last = job.clouds[segment + 1];
    if (first >= last) return;
    const bool has_self = job.skip_self && first <= query && query < last &&
                          squared_distance(at, job.tree.points + query * axes, axes) < job.limit;
    Counter<A> counter{job.tree, at, job.limit, job.k + has_self, 0};
    job.tree.walk(at, first, last, counter);
    job.places[query] = greater<int64_t>(0, lesser(counter.found - has_self, job.k));
  }
};

struct PlacePairs {
  int64_t* places;
  int64_t queries;

  SEGOPS_DEVICE uint64_t value(int64_t i) const { return places[i]; }
  SEGOPS_DEVICE void place(int64_t i, uint64_t, uint64_t before) const { places[i] = before; }
  SEGOPS_DEVICE void finish(Totals all) const { places[queries] = lesser<uint64_t>(all.sum, INT64_MAX); }
};

// The nearest so far, with the worst on top. It lives in the query's part of the two outputs, so any k fits.
template <class A>
struct NearestHeap {
  const CloudTree<A>& tree;
  const A* at;
  int64_t skipped, size;
  int64_t *squares, *rows;
  Candidate<A> worst;

  SEGOPS_DEVICE Candidate<A> get(int64_t i) const {
    return {static_cast<A>(bit_cast<double>(squares[i])), static_cast<uint32_t>(rows[i])};
  }
  SEGOPS_DEVICE void set(int64_t i, Candidate<A> candidate) const {
    squares[i] = bit_cast<int64_t>(static_cast<double>(candidate.square)), rows[i] = candidate.row;
  }

  SEGOPS_DEVICE void replace_top(Candidate<A> candidate) {
    int64_t hole = 0;
    for (int64_t child = 1; child < size; hole = child, child = 2 * child + 1) {
      child += child + 1 < size && get(child) < get(child + 1);
      if (!(candidate < get(child))) break;
      set(hole, get(child));
    }
    set(hole, candidate);
    worst = get(0);
  }

  SEGOPS_DEVICE bool enters(int64_t node, bool) const { return tree.nearest(node, at) < worst; }
  SEGOPS_DEVICE void take(Candidate<A> candidate) {
    if (candidate < worst && candidate.row != skipped) replace_top(candidate);
  }
};

template <class A>
struct FindNeighbors {
  NeighborJob<A> job;
  int64_t *query_index, *point_index;

  SEGOPS_DEVICE void operator()(int64_t query) const {
    const int64_t place = job.places[query], count = job.places[query + 1] - place;
    if (count == 0) return;
    const int64_t segment = segment_of(job.asking, query);
    NearestHeap<A> heap{job.tree,
                        job.queries + query * job.tree.axes,
                        job.skip_self ? query : -1,
                        count,
                        query_index + place,
                        point_index + place,
                        {job.limit, 0}};
    for (int64_t i = 0; i < count; ++i) heap.set(i, heap.worst);
    job.tree.walk(heap.at, job.clouds[segment], job.clouds[segment + 1], heap);
    while (heap.size > 0) {
      const uint32_t row = heap.worst.row;
      heap.replace_top(heap.get(--heap.size));
      heap.squares[heap.size] = query, heap.rows[heap.size] = row;
    }
  }
};

template <class A>
void find_neighbors(Context& context, const NeighborsPlan& plan) {
  context.prepare_to_wait();
  const Runs clouds = read_clouds(context, plan.point_segments, plan.points.rows());
  const Runs asking = read_clouds(context, plan.query_segments, plan.queries.rows());
  const int64_t queries = plan.k > 0 ? plan.queries.rows() : 0;
  NeighborJob<A> job{{},
                     nullptr,
                     clouds,
                     asking,
                     plan.limit<A>(),
                     plan.k,
                     plan.skip_self,
                     context.scratch<int64_t>(queries + 1)};
  if (queries > 0) {
    job.tree = build_tree<A>(context, plan.points, clouds, queries);
    job.queries = widened<A>(context, plan.queries);
  }
  for_each(context, queries, CountNeighbors<A>{job});
  scan(context, queries, PlacePairs{job.places, queries});
  const int64_t pairs = context.download(job.places + queries);
  auto* query_index = static_cast<int64_t*>(context.call.output(0, {pairs}));
  auto* point_index = static_cast<int64_t*>(context.call.output(1, {pairs}));
  for_each(context, queries, FindNeighbors<A>{job, query_index, point_index});
}

}  // namespace

void run(const Neighbors& op, Context& context) {
  const NeighborsPlan plan(op, context.call);
  (plan.points.type == DType::kFloat64 ? find_neighbors<double> : find_neighbors<float>)(context, plan);
}

}  // namespace segops::cuda
