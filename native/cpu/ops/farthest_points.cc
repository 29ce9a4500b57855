// Each item of the tree knows which of its points is farthest from the sample so far. A new point of the
// sample changes only the boxes that are nearer to it than that.
#include "core/plans/farthest_points.h"
#include "cpu/clouds/tree.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

template <class A>
class Sampler {
 public:
  Sampler(const Tree<A>& tree, const A* points, int64_t axes) : tree_(tree), points_(points), axes_(axes) {}

  // `index` starts as copies of the segment's first row.
  void sample(Span span, int64_t* index, int64_t count) {
    span_ = span;
    const int top = span.top();
    for (int level = 0; level <= top; ++level)
      states_[level].resize(span.last_block(level) - span.first_block(level) + 1);
    Farthest farthest = start(top, span.first_block(top));
    for (int64_t i = 1; i < count; ++i) {
      const A* added = points_ + index[i - 1] * axes_;
      if (i > 1 || is_finite(added, axes_)) farthest = update(added, top, span.first_block(top));
      if (farthest.square == 0) return;
      index[i] = farthest.row;
    }
  }

 private:
  struct Farthest {
    A square;
    uint32_t row;
  };
  // Of a block's items. Those of other segments have a square of -1.
  struct State {
    A squares[kFan];
    uint32_t rows[kFan];

    void set(int lane, Farthest farthest) { squares[lane] = farthest.square, rows[lane] = farthest.row; }
  };
  struct Greatest {
    SEGOPS_INLINE Vec<A> combine(Vec<A> a, Vec<A> b) const { return lanewise_max(a, b); }
  };

  State& state_of(int level, int64_t number) { return states_[level][number - span_.first_block(level)]; }

  Farthest start(int level, int64_t number) {
    State& state = state_of(level, number);
    const unsigned lanes = span_.lanes(level, number);
    for (int lane = 0; lane < kFan; ++lane) {
      const int64_t item = number * kFan + lane;
      state.set(lane, !(lanes >> lane & 1) ? Farthest{-1, 0}
                      : level              ? start(level - 1, item)
                                           : Farthest{HUGE_VALF, tree_.rows(0)[item]});
    }
    return farthest_of(state);
  }

  Farthest update(const A* added, int level, int64_t number) {
    State& state = state_of(level, number);
    const Block<A> block = tree_.block(level, number);
    const auto known = read<Squares<A>>(state.squares);
    if (level == 0) {
      const Squares<A> squares = block.to_points(added);
      SEGOPS_UNROLL for (int p = 0; p < squares.kParts; ++p) {
        store(state.squares + p * kLanes<A>,
              squares.parts[p] < known.parts[p] ? squares.parts[p] : known.parts[p]);
      }
    } else {
      for (unsigned left = block.to_boxes(added).below(known); left; left &= left - 1) {
        state.set(__builtin_ctz(left), update(added, level - 1, number * kFan + __builtin_ctz(left)));
      }
    }
    return farthest_of(state);
  }

  SEGOPS_INLINE static Farthest farthest_of(const State& state) {
    const auto squares = read<Squares<A>>(state.squares);
    Vec<A> greatest = squares.parts[0];
    SEGOPS_UNROLL for (int p = 1; p < squares.kParts; ++p) greatest =
        lanewise_max(greatest, squares.parts[p]);
    Farthest result{across_lanes<Greatest, A>(greatest)[0], UINT32_MAX};
    for (unsigned tied = Squares<A>::of(result.square).at_most(squares); tied; tied &= tied - 1) {
      result.row = lesser(result.row, state.rows[__builtin_ctz(tied)]);
    }
    return result;
  }

  const Tree<A>& tree_;
  const A* points_;
  int64_t axes_;
  Span span_{};
  std::vector<State> states_[Tree<A>::kMostLevels];
};

template <class A>
void sample_clouds(Context& context, const SamplePlan& plan, const Runs& clouds, const Runs& samples,
                   int64_t* index) {
  const A* points = widened<A>(context, plan.points);
  const Tree<A> tree(context, points, plan.axes, clouds, samples);
  // A task has the segments whose samples start in its share of the output.
  const int64_t bytes = plan.axes * (64 + lesser<int64_t>(plan.points.rows() / clouds.count, 4096));
  context.parallel_ranges(samples.end(), bytes, [&](int64_t begin, int64_t end) {
    Sampler<A> sampler(tree, points, plan.axes);
    for (int64_t segment = samples.find(begin); samples.offsets[segment] < end; ++segment) {
      if (samples.offsets[segment] < begin || tree.span(segment).size() == 0) continue;
      sampler.sample(tree.span(segment), index + samples.offsets[segment], samples.length(segment));
    }
  });
}

}  // namespace

void run(const FarthestPoints& op, Context& context) {
  const SamplePlan plan(op, context.call);
  const Runs clouds = read_clouds(context, plan.segments, plan.points.rows());
  int64_t* places = context.scratch<int64_t>(clouds.count + 1);
  places[0] = 0;
  for (int64_t s = 0; s < clouds.count; ++s) {
    if (plan.counts && plan.sizes.counts[s] < 0) plan.counts->refuse(s, plan.sizes.counts[s], 0);
    places[s + 1] = places[s] + plan.sizes(s, clouds.length(s));
  }
  const Runs samples{places, clouds.count};
  auto* index = static_cast<int64_t*>(context.call.output(0, {samples.end()}));
  if (samples.end() == 0) return;
  for (int64_t s = 0; s < clouds.count; ++s)
    std::fill(index + places[s], index + places[s + 1], clouds.offsets[s]);
  if (plan.axes == 0) return;
  (plan.points.type == DType::kFloat64 ? sample_clouds<double> : sample_clouds<float>)(context, plan, clouds,
                                                                                       samples, index);
}

}  // namespace segops::cpu::SEGOPS_ISA
