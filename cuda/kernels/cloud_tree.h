// One binary tree of boxes over the points of all segments.
//
// Node 1 is the root, the children of node n are 2n and 2n + 1, and each leaf has 16 positions. A segment's
// points keep its positions, in the order of a k-d tree if that pays: one sort for each level makes it. No
// result depends on the order: it only decides how many boxes a search can pass over.
#pragma once

#include "kernels/clouds.h"
#include "kernels/sort.h"

namespace segops::cuda {

template <class A>
struct CloudTree {
  static constexpr int kLeafBits = 4;

  // Of the finite points under a node.
  struct Summary {
    uint32_t count, lowest_row;
  };

  const A* points;
  int64_t size, axes;
  int height;       // of the root. The leaves have 0.
  uint64_t* order;  // The row at each position.
  A* corners;       // [nodes][2][axes]
  Summary* summaries;

  SEGOPS_SHARED int64_t first_node(int level) const { return int64_t{1} << (height - level); }
  SEGOPS_DEVICE int64_t begin(int64_t node, int level) const {
    return (node - first_node(level)) << (level + kLeafBits);
  }
  SEGOPS_DEVICE A* low(int64_t node) const { return corners + 2 * node * axes; }
  SEGOPS_DEVICE A* high(int64_t node) const { return low(node) + axes; }
  SEGOPS_DEVICE const A* point_at(int64_t position) const { return points + order[position] * axes; }

  // A bound on every candidate under a node.
  SEGOPS_DEVICE Candidate<A> nearest(int64_t node, const A* at) const {
    A sum = summaries[node].count ? 0 : HUGE_VALF;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const A gap = greater<A>(greater(low(node)[axis] - at[axis], at[axis] - high(node)[axis]), 0);
      sum += gap * gap;
    }
    return {sum, summaries[node].lowest_row};
  }

  SEGOPS_DEVICE A farthest(int64_t node, const A* at) const {
    A sum = 0;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const A span = greater(at[axis] - low(node)[axis], high(node)[axis] - at[axis]);
      sum += span * span;
    }
    return sum;
  }

  // Walks over the positions [first, last), the nearer child first. `visitor.enters(node, is_whole)` says
  // whether to go into a node, which is whole if all its positions are among those, and `visitor.take` gets
  // the points.
  template <class Visitor>
  SEGOPS_DEVICE void walk(const A* at, int64_t first, int64_t last, Visitor& visitor) const {
    int level = 0;
    while (first >> (level + kLeafBits) != (last - 1) >> (level + kLeafBits)) ++level;
    int64_t node = first_node(level) + (first >> (level + kLeafBits));
    uint32_t waiting = 0;  // Bit i: the sibling of the node i levels up is yet to be visited.
    for (;;) {
      const int64_t from = begin(node, level), to = lesser(begin(node + 1, level), size);
      if (from < last && to > first && visitor.enters(node, from >= first && to <= last)) {
        if (level > 0) {
          node = 2 * node + (nearest(2 * node + 1, at) < nearest(2 * node, at));
          --level, waiting = 2 * waiting + 1;
          continue;
        }
        for (int64_t i = greater(from, first); i < lesser(to, last); ++i) {
          visitor.take({squared_distance(at, point_at(i), axes), static_cast<uint32_t>(order[i])});
        }
      }
      if (waiting == 0) return;
      for (; waiting % 2 == 0; waiting /= 2) node /= 2, ++level;
      node ^= 1, waiting ^= 1;
    }
  }
};

template <class A>
struct BoundNodes {
  CloudTree<A> tree;
  int level;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const int64_t node = tree.first_node(level) + i;
    typename CloudTree<A>::Summary all{0, UINT32_MAX};
    A *low = tree.low(node), *high = tree.high(node);
    for (int64_t axis = 0; axis < tree.axes; ++axis) low[axis] = HUGE_VALF, high[axis] = -HUGE_VALF;
    const int64_t end = level ? 2 * node + 2 : lesser(tree.begin(node + 1, 0), tree.size);
    for (int64_t part = level ? 2 * node : tree.begin(node, 0); part < end; ++part) {
      const A *from = level ? tree.low(part) : tree.point_at(part), *to = level ? tree.high(part) : from;
      if (level == 0 && !is_finite(from, tree.axes)) continue;
      all.count += level ? tree.summaries[part].count : 1;
      all.lowest_row = lesser(
          all.lowest_row, level ? tree.summaries[part].lowest_row : static_cast<uint32_t>(tree.order[part]));
      for (int64_t axis = 0; axis < tree.axes; ++axis) {
        low[axis] = lesser(low[axis], from[axis]), high[axis] = greater(high[axis], to[axis]);
      }
    }
    tree.summaries[node] = all;
  }
};

// Keys that keep each point in its node and its segment, and order those along the node's widest axis.
template <class A>
struct KeysAcrossNodes {
  CloudTree<A> tree;
  Runs clouds;
  int level;
  uint64_t* keys;

  SEGOPS_DEVICE void operator()(int64_t position) const {
    const int64_t node = tree.first_node(level) + (position >> (level + tree.kLeafBits));
    const int64_t segment = segment_of(clouds, position);
    const int64_t start = greater(tree.begin(node, level), segment < 0 ? 0 : clouds[segment]);
    const A *low = tree.low(node), *high = tree.high(node), *point = tree.point_at(position);
    int64_t widest = 0;
    for (int64_t axis = 1; axis < tree.axes; ++axis) {
      if (high[axis] - low[axis] > high[widest] - low[widest]) widest = axis;
    }
    const auto along = static_cast<float>(sizeof(A) > 4 ? point[widest] - low[widest] : point[widest]);
    keys[position] = static_cast<uint64_t>(start) << 32 |
                     (is_finite(point, tree.axes) ? ascending_bits<uint32_t>(along) : UINT32_MAX);
  }
};

struct NumberPositions {
  uint64_t* order;

  SEGOPS_DEVICE void operator()(int64_t i) const { order[i] = i; }
};

template <class A>
CloudTree<A> build_tree(Context& context, const Tensor& points, const Runs& clouds, int64_t searches) {
  using Tree = CloudTree<A>;
  const int64_t size = points.rows(), axes = points.shape[1];
  int height = 0;
  while (int64_t{1} << (height + Tree::kLeafBits) < size) ++height;
  const int64_t nodes = int64_t{2} << height;
  Tree tree{widened<A>(context, points),
            size,
            axes,
            height,
            context.scratch<uint64_t>(size),
            context.scratch<A>(2 * nodes * axes),
            context.scratch<typename Tree::Summary>(nodes)};
  for_each(context, size, NumberPositions{tree.order});
  const auto bound_up_to = [&](int top) {
    for (int level = 0; level <= top; ++level)
      for_each(context, tree.first_node(level), BoundNodes<A>{tree, level});
  };
  if (axes > 0 && searches >= 32 && repays_a_tree(size, axes)) {
    uint64_t* memory = context.scratch<uint64_t>(3 * size);
    Pairs<uint64_t> pairs{memory, tree.order}, spare{memory + size, memory + 2 * size};
    for (int level = height; level > 0; --level) {
      bound_up_to(level);
      for_each(context, size, KeysAcrossNodes<A>{tree, clouds, level, pairs.keys});
      const Pairs<uint64_t> sorted = sort_pairs(context, pairs, spare, size, 32 + height + Tree::kLeafBits);
      if (sorted.keys != pairs.keys) std::swap(pairs.keys, spare.keys);
      if (sorted.values != pairs.values) std::swap(pairs.values, spare.values);
      tree.order = pairs.values;
    }
  }
  bound_up_to(height);
  return tree;
}

}  // namespace segops::cuda
