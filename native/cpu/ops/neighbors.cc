// Counts each query's neighbours, which gives the outputs their size, and then finds them.
#include "core/plans/neighbors.h"
#include "cpu/clouds/tree.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

struct PairOutputs {
  int64_t *queries, *points;

  PairOutputs(Call& call, int64_t count)
      : queries(static_cast<int64_t*>(call.output(0, {count}))),
        points(static_cast<int64_t*>(call.output(1, {count}))) {}
};

int64_t saturating_sum(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

// All points coincide, and may be too many to list.
void pair_without_axes(Call& call, const NeighborsPlan& plan, const Runs& clouds, const Runs& asking,
                       int64_t k) {
  const auto count_of = [&](int64_t s) {
    int64_t count;
    if (__builtin_mul_overflow(asking.length(s), lesser(k, clouds.length(s)), &count)) return INT64_MAX;
    const int64_t shared =
        lesser(clouds.offsets[s + 1], asking.offsets[s + 1]) - greater(clouds.offsets[s], asking.offsets[s]);
    return count - (plan.skip_self && clouds.length(s) <= k ? greater<int64_t>(shared, 0) : 0);
  };
  int64_t total = 0;
  for (int64_t s = 0; s < clouds.count; ++s) total = saturating_sum(total, count_of(s));
  PairOutputs out(call, total);
  for (int64_t s = 0; s < clouds.count; ++s) {
    if (count_of(s) == 0) continue;
    for (int64_t query = asking.offsets[s]; query < asking.offsets[s + 1]; ++query) {
      for (int64_t row = clouds.offsets[s], left = k; left > 0 && row < clouds.offsets[s + 1]; ++row) {
        if (!plan.skip_self || row != query) *out.queries++ = query, *out.points++ = row, --left;
      }
    }
  }
}

template <class A>
class NeighborSearch {
 public:
  NeighborSearch(Context& context, const NeighborsPlan& plan, const Runs& clouds, const Runs& asking)
      : context_(context),
        plan_(plan),
        clouds_(clouds),
        asking_(asking),
        limit_(plan.limit<A>()),
        points_(widened<A>(context, plan.points)),
        queries_(plan.queries.data == plan.points.data && plan.queries.rows() == plan.points.rows()
                     ? points_
                     : widened<A>(context, plan.queries)),
        tree_(context, points_, plan.axes, clouds, asking) {}

  void run() {
    const int64_t first = asking_.begin(), queries = asking_.end() - first;
    int64_t* places = context_.scratch<int64_t>(queries + 1);
    each_part(64 * plan_.axes, [&](int64_t segment, int64_t begin, int64_t end) {
      for (int64_t turn = begin; turn < end; ++turn) {
        const int64_t query = query_at(segment, turn);
        places[query - first + 1] = count(segment, query);
      }
    });
    places[0] = 0;
    for (int64_t i = 0; i < queries; ++i) places[i + 1] = saturating_sum(places[i], places[i + 1]);
    const PairOutputs out(context_.call, places[queries]);
    if (places[queries] == 0) return;

    const int64_t typical = (clouds_.end() - clouds_.begin()) / clouds_.count;
    each_part(plan_.axes * (64 + lesser<int64_t>(typical, 4096)),
              [&](int64_t segment, int64_t begin, int64_t end) {
                const Span span = tree_.span(segment);
                const bool is_ordered = tree_.is_ordered(segment);
                Seeker seekers[kTogether];
                for (int64_t turn = begin; turn < end;) {
                  int taken = 0;
                  for (; turn < end && taken < (is_ordered ? 1 : kTogether); ++turn) {
                    const int64_t query = query_at(segment, turn), *place = places + (query - first);
                    if (place[0] == place[1]) continue;
                    std::fill(out.queries + place[0], out.queries + place[1], query);
                    Seeker& seeker = seekers[taken++];
                    seeker.at = queries_ + query * plan_.axes;
                    seeker.skipped = plan_.skip_self ? query : -1;
                    seeker.rows = out.points + place[0];
                    seeker.nearest.start(place[1] - place[0], key_of(limit_, 0));
                  }
                  if (taken == 0) break;
                  is_ordered ? descend(seekers[0], span, span.top(), span.first_block(span.top()))
                             : scan(seekers, taken, span);
                  for (int i = 0; i < taken; ++i) seekers[i].nearest.finish(seekers[i].rows);
                }
              });
  }

 private:
  static constexpr int kTogether = Block<A>::kTogether;

  struct Seeker {
    const A* at;
    int64_t skipped;
    int64_t* rows;
    LeastKeys<A> nearest;

    SEGOPS_INLINE unsigned may_want(const Squares<A>& squares) const {
      return squares.at_most(Squares<A>::of(square_of<A>(nearest.bound())));
    }
  };

  // Runs `f(segment, begin, end)` over the queries, each of which costs about as much as moving `bytes`.
  void each_part(int64_t bytes, Callback<int64_t, int64_t, int64_t> f) const {
    context_.parallel_ranges(asking_.end() - asking_.begin(), bytes, [&](int64_t begin, int64_t end) {
      begin += asking_.begin(), end += asking_.begin();
      for (int64_t segment = asking_.find(begin), stop; begin < end; ++segment, begin = stop) {
        stop = lesser(asking_.offsets[segment + 1], end);
        f(segment, begin, stop);
      }
    });
  }

  // Queries that are the points themselves go in the tree's order, so that each finds the cache warm.
  int64_t query_at(int64_t segment, int64_t turn) const {
    const Span span = tree_.span(segment);
    const int64_t first = asking_.offsets[segment];
    const bool are_points = queries_ == points_ && first == clouds_.offsets[segment] &&
                            span.size() == clouds_.length(segment) && span.size() == asking_.length(segment);
    return are_points ? tree_.rows(0)[span.begin + turn - first] : turn;
  }

  int64_t count(int64_t segment, int64_t query) const {
    const Span span = tree_.span(segment);
    const A* at = queries_ + query * plan_.axes;
    if (span.size() == 0 || !is_finite(at, plan_.axes)) return 0;
    const bool has_self = plan_.skip_self && clouds_.offsets[segment] <= query &&
                          query < clouds_.offsets[segment + 1] &&
                          squared_distance(at, points_ + query * plan_.axes, plan_.axes) < limit_;
    const int64_t within =
        count_within(at, span, span.top(), span.first_block(span.top()), plan_.k + has_self);
    return lesser(within - has_self, plan_.k);
  }

  // It may stop once it has `enough`.
  int64_t count_within(const A* at, Span span, int level, int64_t number, int64_t enough) const {
    const Block<A> block = tree_.block(level, number);
    const Squares<A> limit = Squares<A>::of(limit_);
    const unsigned lanes = span.lanes(level, number);
    if (level == 0) return __builtin_popcount(block.to_points(at).below(limit) & lanes);
    const unsigned inside = block.to_far_corners(at).below(limit) & lanes;
    int64_t found = 0;
    for (unsigned left = inside; left; left &= left - 1)
      found += span.overlap(level, number * kFan + __builtin_ctz(left));
    if (found >= enough) return found;
    for (unsigned left = block.to_boxes(at).below(limit) & lanes & ~inside; left && found < enough;
         left &= left - 1) {
      found += count_within(at, span, level - 1, number * kFan + __builtin_ctz(left), enough - found);
    }
    return found;
  }

  SEGOPS_INLINE void offer(Seeker& seeker, const Squares<A>& squares, unsigned lanes, int64_t number) const {
    const uint32_t* rows = tree_.rows(0) + number * kFan;
    for (lanes &= seeker.may_want(squares); lanes; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      if (rows[lane] != seeker.skipped) seeker.nearest.offer(key_of(squares[lane], rows[lane]));
    }
  }

  // Visits a block's boxes from the nearest on. A box's key is a bound on those of its points.
  void descend(Seeker& seeker, Span span, int level, int64_t number) const {
    const Block<A> block = tree_.block(level, number);
    unsigned lanes = span.lanes(level, number);
    if (level == 0) return offer(seeker, block.to_points(seeker.at), lanes, number);
    const Squares<A> gaps = block.to_boxes(seeker.at);
    const uint32_t* rows = tree_.rows(level) + number * kFan;
    while ((lanes &= seeker.may_want(gaps))) {
      Key<A> least = ~Key<A>{0};
      for (unsigned left = lanes; left; left &= left - 1) {
        const int lane = __builtin_ctz(left);
        least = lesser(least, key_of(gaps[lane], (rows[lane] & -kFan) | lane));  // The lane rides in the row.
      }
      const int lane = static_cast<int>(least % kFan);
      lanes &= ~(1u << lane);
      if (key_of(gaps[lane], rows[lane]) < seeker.nearest.bound())
        descend(seeker, span, level - 1, number * kFan + lane);
    }
  }

  void scan(Seeker* seekers, int count, Span span) const {
    const A* queries[kTogether];
    for (int i = 0; i < kTogether; ++i) queries[i] = seekers[lesser(i, count - 1)].at;
    for (int64_t number = span.first_block(0); number <= span.last_block(0); ++number) {
      Squares<A> squares[kTogether];
      tree_.block(0, number).to_points(queries, squares);
      for (int i = 0; i < count; ++i) offer(seekers[i], squares[i], span.lanes(0, number), number);
    }
  }

  Context& context_;
  const NeighborsPlan& plan_;
  const Runs clouds_, asking_;
  const A limit_;
  const A *const points_, *const queries_;
  const Tree<A> tree_;
};

}  // namespace

void run(const Neighbors& op, Context& context) {
  const NeighborsPlan plan(op, context.call);
  const Runs clouds = read_clouds(context, plan.point_segments, plan.points.rows());
  const Runs asking = read_clouds(context, plan.query_segments, plan.queries.rows());
  const bool is_double = plan.points.type == DType::kFloat64;
  if (plan.axes == 0) {
    const double limit = is_double ? plan.limit<double>() : plan.limit<float>();
    return pair_without_axes(context.call, plan, clouds, asking, limit > 0 ? plan.k : 0);
  }
  is_double ? NeighborSearch<double>(context, plan, clouds, asking).run()
            : NeighborSearch<float>(context, plan, clouds, asking).run();
}

}  // namespace segops::cpu::SEGOPS_ISA
