#include <numeric>

#include "core/plans/group_edges.h"
#include "core/reducers.h"
#include "cpu/engine/group.h"
#include "cpu/engine/reorder.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// The edges that are left, as int32. With drop_negative the ids count from 1, and 0 is for the dropped ones.
class EdgeList {
 public:
  EdgeList(Context& context, const GroupEdges& op, const GroupEdgesPlan& plan)
      : plan_(plan),
        index_(plan.index.tensor->indices()),
        source_(context.call.input(op.kSource).indices()),
        removes_(op.remove_loops) {
    const int64_t parts = task_count(plan.edges * 16), rows = plan.sources.size();
    const auto start = [&](int64_t part) { return part_start(plan.edges, parts, part); };
    std::vector<int64_t> places(parts + 1);
    context.parallel(removes_ ? parts : 0,
                     [&](int64_t part) { places[part + 1] = loops_in(start(part), start(part + 1)); });
    std::partial_sum(places.begin(), places.end(), places.begin());
    for (int64_t part = 0; part <= parts; ++part) places[part] = start(part) - places[part];
    size = places[parts] + plan.loops;
    ids = context.scratch<int32_t>(size);
    sources = context.scratch<int32_t>(size * rows);

    std::atomic<bool> is_valid = true;
    context.parallel(parts, [&](int64_t part) {
      // Between two removed loops, the edges are copied in one sweep.
      const bool has_loops = places[part + 1] - places[part] < start(part + 1) - start(part);
      for (int64_t begin = start(part), to = places[part], end; begin < start(part + 1);
           to += end - begin, begin = end + 1) {
        end = has_loops ? next_loop(begin, start(part + 1)) : start(part + 1);
        bool fits = narrow(plan.index, index_, begin, end, ids + to);
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t first = row * plan.edges;
          fits &= narrow(plan.sources[row], source_, first + begin, first + end, sources + row * size + to);
        }
        if (!fits) is_valid = false;
      }
    });
    if (!is_valid) refuse();
    std::iota(ids + places[parts], ids + size, int32_t{op.drop_negative});
    if (rows > 0) std::iota(sources + places[parts], sources + size, 0);
  }

  int64_t size;
  int32_t *ids, *sources;

 private:
  using Longs = Vec<int64_t>;
  static constexpr int kStep = kLanes<int64_t>;

  template <class I>
  static SEGOPS_INLINE Longs load_wide(const I* from) {
    return __builtin_convertvector(read<VectorOf<I, kStep>>(from), Longs);
  }

  template <class F>
  int64_t with_both_ends(F f) const {
    return with_pointer(
        index_, [&](const auto* a) { return with_pointer(source_, [&](const auto* b) { return f(a, b); }); });
  }

  int64_t loops_in(int64_t begin, int64_t end) const {
    return with_both_ends([=](const auto* a, const auto* b) mutable {
      Longs lanes{};
      for (; begin + kStep <= end; begin += kStep) lanes -= load_wide(a + begin) == load_wide(b + begin);
      int64_t count = across_lanes<Sum, int64_t>(lanes)[0];
      for (; begin < end; ++begin) count += a[begin] == b[begin];
      return count;
    });
  }

  int64_t next_loop(int64_t begin, int64_t end) const {
    return with_both_ends([=](const auto* a, const auto* b) {
      return std::mismatch(a + begin, a + end, b + begin, std::not_equal_to()).first - a;
    });
  }

  // Returns whether the rule accepts them all.
  static bool narrow(const IndexRule rule, Indices values, int64_t begin, int64_t end, int32_t* to) {
    return with_pointer(values, [=](const auto* from) mutable {
      using Unsigned = Vec<uint64_t>;
      const int64_t shift = rule.drops_negative, lowest = rule.drops_negative ? -1 : INT64_MIN;
      const uint64_t turn = rule.drops_negative ? 0 : -rule.least;
      Longs faults{};
      for (; begin + kStep <= end; begin += kStep, to += kStep) {
        const Longs given = load_wide(from + begin), id = given < lowest ? splat<Longs>(lowest) : given;
        faults |= (given < rule.least) | (given > rule.most);
        const Unsigned wrapped = bit_cast<Unsigned>(id) + (bit_cast<Unsigned>(id < 0) & turn) + shift;
        write(to, __builtin_convertvector(wrapped, VectorOf<int32_t, kStep>));
      }
      bool fits = across_lanes<Sum, int64_t>(faults)[0] == 0;
      for (; begin < end; ++begin) {
        fits = fits && rule.accepts(from[begin]);
        *to++ = fits ? static_cast<int32_t>(rule.wrap(from[begin]) + shift) : 0;
      }
      return fits;
    });
  }

  void refuse() const {
    const auto check = [&](const IndexRule& rule, Indices values, int64_t first) {
      for (int64_t i = 0; i < plan_.edges; ++i) {
        if (removes_ && index_[i] == source_[i]) continue;
        if (!rule.accepts(values[first + i])) rule.refuse(first + i, values[first + i]);
      }
    };
    for (size_t row = 0; row < plan_.sources.size(); ++row)
      check(plan_.sources[row], source_, row * plan_.edges);
    check(plan_.index, index_, 0);
  }

  const GroupEdgesPlan& plan_;
  Indices index_, source_;
  bool removes_;
};

}  // namespace

void run(const GroupEdges& op, Context& context) {
  Call& call = context.call;
  const GroupEdgesPlan plan(op, call);
  // An output that is too large is refused before the loops take any memory.
  void* segments = plan.count ? call.output(0, {*plan.count + 1}) : nullptr;
  const EdgeList edges(context, op, plan);
  const Ids ids = scan_ids(context, edges.ids, edges.size);
  const int64_t size = edges.size, rows = plan.sources.size(), dropped = op.drop_negative;
  const int64_t count = plan.count.value_or(size ? ids.most + 1 - dropped : 0);
  auto* offsets = static_cast<int64_t*>(plan.count ? segments : call.output(0, {count + 1}));
  auto* order = static_cast<int32_t*>(call.output(1, {size}));
  auto* sources = static_cast<int32_t*>(call.output(2, plan.with_edges(call.input(op.kSource), size)));
  if (size == 0) return void(std::fill_n(offsets, count + 1, 0));

  // If nobody needs the order, the sources are sorted in its place.
  const bool sorts_sources = sources && rows == 1 && !order;
  const Ids payload{edges.sources, size, 0, sorts_sources ? plan.sources[0].most : 0};
  const Groups groups =
      SEGOPS_UP_TO_AVX2::group_dense(context, ids, count + dropped, sorts_sources ? &payload : nullptr);
  std::copy_n(groups.runs.offsets + dropped, count + 1, offsets);
  if (int32_t* members = sorts_sources ? sources : order) {
    context.parallel_ranges(size, 8, [&](int64_t begin, int64_t end) {
      if (!groups.members.data) return std::iota(members + begin, members + end, static_cast<int32_t>(begin));
      with_pointer(groups.members,
                   [&](const auto* from) { std::copy(from + begin, from + end, members + begin); });
    });
  }
  for (int64_t row = 0; sources && !sorts_sources && row < rows; ++row) {
    const int32_t* from = edges.sources + row * size;
    int32_t* to = sources + row * size;
    if (groups.members.data) {
      each_in_order(context, from, groups.members, size,
                    [=](int64_t p, int64_t place) { to[p] = from[place]; });
    } else {
      std::copy_n(from, size, to);
    }
  }
}

}  // namespace segops::cpu::SEGOPS_ISA
