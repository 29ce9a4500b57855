// One tree of boxes over the finite points of all segments.
//
// Each segment has a span of positions, in the order of a k-d tree if that pays. Item j of level l covers the
// positions [j * 16^l, (j + 1) * 16^l), whichever segments they belong to, and 16 items make a block. So
// level 0 holds the points, and item j of any other level bounds block j of the level below. No result
// depends on the order: it only decides how many boxes a search can pass over.
#pragma once

#include "core/clouds.h"
#include "cpu/clouds/blocks.h"
#include "cpu/clouds/keys.h"
#include "cpu/common/runs.h"

namespace segops::cpu::SEGOPS_ISA {

// Without segments, all rows are one cloud.
inline Runs read_clouds(Context& context, const std::optional<SegmentsPlan>& plan, int64_t rows) {
  if (plan) return read_runs(context, *plan);
  int64_t* offsets = context.scratch<int64_t>(2);
  offsets[0] = 0, offsets[1] = rows;
  return {offsets, 1};
}

// The coordinates, in the type that distances have.
template <class A>
const A* widened(Context& context, const Tensor& points) {
  if (size_of(points.type) == sizeof(A)) return points.as<A>();
  A* wide = context.scratch<A>(points.elements());
  context.parallel_ranges(points.elements(), 16, [&](int64_t begin, int64_t end) {
    const bool is_ieee = points.type == DType::kFloat16;
    for (int64_t i = begin; i < end; ++i) {
      wide[i] = is_ieee ? load_one(points.as<Float16>() + i) : load_one(points.as<Bfloat16>() + i);
    }
  });
  return wide;
}

// Some positions. The methods need at least one.
struct Span {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  int64_t first_block(int level) const { return begin >> kFanBits * (level + 1); }
  int64_t last_block(int level) const { return (end - 1) >> kFanBits * (level + 1); }

  // The lowest level on which one block has them all.
  int top() const { return (63 - __builtin_clzll((begin ^ (end - 1)) | 1)) / kFanBits; }

  // A bit for each item of a block that has any of them.
  unsigned lanes(int level, int64_t block) const {
    const int64_t first = first_block(level - 1) - block * kFan, last = last_block(level - 1) - block * kFan;
    return (2u << lesser<int64_t>(last, kFan - 1)) - (1u << greater<int64_t>(first, 0));
  }

  // How many of them an item has.
  int64_t overlap(int level, int64_t item) const {
    return lesser(end, (item + 1) << kFanBits * level) - greater(begin, item << kFanBits * level);
  }
};

template <class A>
class Tree {
 public:
  static constexpr int kMostLevels = 32 / kFanBits;

  // There is at least one axis. `searches` says how many each segment will serve; one with none is left
  // empty.
  Tree(Context& context, const A* points, int64_t axes, const Runs& clouds, const Runs& searches)
      : points_(points), axes_(axes), searches_(searches) {
    list_rows(context, clouds);
    order_rows(context);
    int64_t items = offsets_[clouds.count];
    for (int level = 0; items > (level > 0); ++level, items = ceil_div<int64_t>(items, kFan)) {
      fill_level(context, level, items);
    }
  }

  Span span(int64_t segment) const { return {offsets_[segment], offsets_[segment + 1]}; }
  bool is_ordered(int64_t segment) const {
    return searches_.length(segment) >= 32 && repays_a_tree(span(segment).size(), axes_);
  }

  Block<A> block(int level, int64_t number) const {
    return {levels_[level].low + number * axes_ * kFan, levels_[level].high + number * axes_ * kFan, axes_};
  }

  // The lowest row that each item has.
  const uint32_t* rows(int level) const { return levels_[level].rows; }

 private:
  struct Level {
    A *low, *high;
    uint32_t* rows;
  };

  const A* point(uint32_t row) const { return points_ + row * axes_; }

  void list_rows(Context& context, const Runs& clouds) {
    offsets_ = context.scratch<int64_t>(clouds.count + 1);
    uint32_t* rows = levels_[0].rows = context.scratch<uint32_t>(clouds.end() - clouds.begin());
    int64_t count = offsets_[0] = 0;
    for (int64_t segment = 0; segment < clouds.count; offsets_[++segment] = count) {
      if (searches_.length(segment) == 0) continue;
      for (int64_t row = clouds.offsets[segment]; row < clouds.offsets[segment + 1]; ++row) {
        rows[count] = static_cast<uint32_t>(row);
        count += is_finite(point(rows[count]), axes_);
      }
    }
  }

  // Long spans are split once in each round, so that threads can share their halves.
  void order_rows(Context& context) {
    constexpr int64_t kLong = 8192;
    std::vector<Span> spans, halves;
    for (int64_t segment = 0; segment < searches_.count; ++segment) {
      if (is_ordered(segment)) spans.push_back(span(segment));
    }
    if (spans.empty()) return;
    const int64_t total = offsets_[searches_.count];
    Key<A>* keys = context.scratch<Key<A>>(total);
    for (; !spans.empty(); spans.swap(halves)) {
      const auto count = static_cast<int64_t>(spans.size());
      context.parallel_ranges(count, 256 * total / count, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) split(spans[i], keys, spans[i].size() <= kLong);
      });
      halves.clear();
      for (const Span& whole : spans) {
        if (whole.size() > kLong)
          halves.insert(halves.end(), {{whole.begin, middle(whole)}, {middle(whole), whole.end}});
      }
    }
  }

  // The roundest position inside, where the largest items meet.
  static int64_t middle(Span span) {
    const int bits = 63 - __builtin_clzll(span.begin ^ (span.end - 1));
    return (span.end - 1) >> bits << bits;
  }

  // Across the widest axis. Equal points divide by row, so that a search can pass over the later ones.
  void split(Span span, Key<A>* keys, bool to_the_end) {
    if (span.top() == 0) return;
    uint32_t* rows = levels_[0].rows;
    int64_t widest = 0;
    A width = 0;
    for (int64_t axis = 0; axis < axes_; ++axis) {
      A low = point(rows[span.begin])[axis], high = low;
      for (int64_t i = span.begin; i < span.end; ++i) {
        low = lesser(low, point(rows[i])[axis]), high = greater(high, point(rows[i])[axis]);
      }
      if (high - low > width) widest = axis, width = high - low;
    }
    for (int64_t i = span.begin; i < span.end; ++i) {
      keys[i] = Key<A>{ascending_bits<KeyBits<A>>(point(rows[i])[widest])} << 32 | rows[i];
    }
    select(keys + span.begin, keys + middle(span), keys + span.end);
    for (int64_t i = span.begin; i < span.end; ++i) rows[i] = static_cast<uint32_t>(keys[i]);
    if (!to_the_end) return;
    split({span.begin, middle(span)}, keys, true);
    split({middle(span), span.end}, keys, true);
  }

  // The last block is filled up with copies of the last item.
  void fill_level(Context& context, int level, int64_t items) {
    const int64_t blocks = ceil_div<int64_t>(items, kFan), stride = axes_ * kFan;
    const auto aligned = [&] {
      A* memory = context.scratch<A>(blocks * stride + kLineBytes / sizeof(A));
      return memory + -address(memory) % kLineBytes / sizeof(A);
    };
    Level& own = levels_[level];
    own.low = aligned();
    own.high = level ? aligned() : own.low;
    if (level) own.rows = context.scratch<uint32_t>(items);
    const int64_t items_below =
        level ? ceil_div(offsets_[searches_.count], int64_t{1} << kFanBits * (level - 1)) : 0;
    context.parallel_ranges(blocks, stride * (level ? 128 : 16), [&](int64_t first, int64_t last) {
      for (int64_t place = first * kFan; place < last * kFan; ++place) {
        const int64_t item = lesser(place, items - 1), to = place / kFan * stride + place % kFan;
        if (level == 0) {
          for (int64_t axis = 0; axis < axes_; ++axis)
            own.low[to + axis * kFan] = point(own.rows[item])[axis];
          continue;
        }
        const Block<A> below = block(level - 1, item);
        for (int64_t at = 0; at < stride; at += kFan) {
          A low = below.low[at], high = below.high[at];
          for (int lane = 1; lane < kFan; ++lane) {
            low = lesser(low, below.low[at + lane]), high = greater(high, below.high[at + lane]);
          }
          own.low[to + at] = low, own.high[to + at] = high;
        }
        const uint32_t* lowest = rows(level - 1);
        own.rows[item] =
            *std::min_element(lowest + item * kFan, lowest + lesser((item + 1) * kFan, items_below));
      }
    });
  }

  const A* points_;
  int64_t axes_;
  Runs searches_;
  int64_t* offsets_;
  Level levels_[kMostLevels] = {};
};

}  // namespace segops::cpu::SEGOPS_ISA
