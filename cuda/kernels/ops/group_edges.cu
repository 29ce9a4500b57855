#include "core/plans/group_edges.h"
#include "kernels/scan.h"
#include "kernels/sort.h"

namespace segops::cuda {
namespace {

// What the host may wait for.
struct EdgeCounts {
  unsigned long long segments, kept;
};

struct Loops {
  Indices index, source;
  bool are_removed;

  SEGOPS_DEVICE bool keeps(int64_t i) const { return !are_removed || index[i] != source[i]; }
};

// A row of `index` or `source`, from element `start` on.
struct EdgeEnds {
  Indices values;
  int64_t start;
  IndexRule rule;

  EdgeEnds(const IndexRule& rule, int64_t start) : values(rule.tensor->indices()), start(start), rule(rule) {}

  // A bad one reads as 0.
  SEGOPS_DEVICE int64_t operator[](int64_t i) const {
    const int64_t value = values[start + i];
    return rule.accepts(value) ? rule.wrap(value) : 0;
  }
};

// A loop that is removed may hold anything. With `count`, it also finds the greatest end, plus 1.
SEGOPS_KERNEL check_ends_kernel(EdgeEnds ends, Loops loops, int64_t edges, FaultRecord* record,
                                unsigned long long* count) {
  int64_t found = INT64_MAX, most = -1;
  for (int64_t i = thread_number(); i < edges; i += thread_count()) {
    if (!loops.keeps(i)) continue;
    if (!ends.rule.accepts(ends.values[ends.start + i])) found = lesser(found, ends.start + i);
    most = greater(most, ends[i]);
  }
  if (count) atomic_max_of_warp(count, static_cast<unsigned long long>(most + 1));
  report_first(record, blockIdx.x, found, [&](int64_t p) { return Fault{p, ends.values[p], 0}; });
}

// `rules` has one for each row of an input.
void check_ends(Context& context, const std::vector<IndexRule>& rules, Loops loops, int64_t edges,
                unsigned long long* count) {
  if (rules.empty() || edges == 0) return;
  FaultRecord* record =
      context.add_check([rules = rules, tensor = *rules[0].tensor, edges](const Fault& fault) mutable {
        IndexRule& rule = rules[fault.position / edges];
        rule.tensor = &tensor;
        rule.refuse(fault.position, fault.value);
      });
  // The rows share a record, so the first, whose fault counts, writes last.
  for (int64_t row = rules.size(); row--;) {
    launch_blocks(context.stream, check_ends_kernel, checking_blocks(edges),
                  EdgeEnds(rules[row], row * edges), loops, edges, record, count);
  }
}

struct ListKept {
  Loops loops;
  int32_t* kept;
  unsigned long long* count;

  SEGOPS_DEVICE uint64_t value(int64_t i) const { return loops.keeps(i); }
  SEGOPS_DEVICE void place(int64_t i, uint64_t is_kept, uint64_t before) const {
    if (is_kept) kept[before] = static_cast<int32_t>(i);
  }
  SEGOPS_DEVICE void finish(Totals all) const { *count = all.sum; }
};

// The ends of the edges once loops are edited: first those that are kept, and then the added loops'.
struct EditedEnds {
  EdgeEnds given;
  Indices kept;
  int64_t kept_count;

  SEGOPS_DEVICE int64_t operator[](int64_t i) const {
    return i < kept_count ? given[kept[i]] : i - kept_count;
  }
};

// With drop_negative the keys count from 1, and 0 is for the dropped edges.
struct MakeEdgeKeys {
  EditedEnds index;
  int64_t first_key;
  Pairs<uint32_t> pairs;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    pairs.keys[i] = static_cast<uint32_t>(index[i] + first_key);
    pairs.values[i] = static_cast<uint32_t>(i);
  }
};

struct FindEdgeOffsets {
  const uint32_t* keys;
  int64_t size, first_key;
  int64_t* offsets;

  SEGOPS_DEVICE void operator()(int64_t i) const { offsets[i] = count_below(keys, size, first_key + i); }
};

struct SortSources {
  EditedEnds source;
  const uint32_t* order;
  int32_t* sorted;

  SEGOPS_DEVICE void operator()(int64_t p) const { sorted[p] = static_cast<int32_t>(source[order[p]]); }
};

}  // namespace

void run(const GroupEdges& op, Context& context) {
  Call& call = context.call;
  const GroupEdgesPlan plan(op, call);
  const Tensor& source = call.input(op.kSource);
  const Loops loops{call.input(op.kIndex).indices(), source.indices(), op.remove_loops};
  const bool waits = op.remove_loops || !plan.count;
  EdgeCounts *on_device = context.scratch<EdgeCounts>(waits), counts{};
  if (waits) {
    context.prepare_to_wait();
    context.clear(on_device, sizeof(EdgeCounts));
  }
  check_ends(context, plan.sources, loops, plan.edges, nullptr);
  check_ends(context, {plan.index}, loops, plan.edges, plan.count ? nullptr : &on_device->segments);
  int32_t* kept = op.remove_loops ? context.scratch<int32_t>(plan.edges) : nullptr;
  if (kept) scan(context, plan.edges, ListKept{loops, kept, &on_device->kept});
  if (waits) counts = context.download(on_device);

  const int64_t count = plan.count.value_or(counts.segments), first_key = op.drop_negative;
  const int64_t kept_count = kept ? counts.kept : plan.edges, size = kept_count + plan.loops;
  auto* offsets = static_cast<int64_t*>(call.output(0, {count + 1}));
  void* order = call.output(1, {size});
  auto* sources = static_cast<int32_t*>(call.output(2, plan.with_edges(source, size)));
  if (size == 0) return context.clear(offsets, (count + 1) * sizeof(int64_t));

  const int64_t stride = ceil_div<int64_t>(size, 64) * 64;
  uint32_t* block = context.scratch<uint32_t>(4 * stride);
  Pairs<uint32_t> pairs{block, block + stride};
  for_each(context, size, MakeEdgeKeys{{EdgeEnds(plan.index, 0), kept, kept_count}, first_key, pairs});
  const int bits = 64 - __builtin_clzll(greater<int64_t>(count + first_key - 1, 1));
  if (size > 1) pairs = sort_pairs(context, pairs, {block + 2 * stride, block + 3 * stride}, size, bits);
  for_each(context, count + 1, FindEdgeOffsets{pairs.keys, size, first_key, offsets});
  if (order) context.copy(order, pairs.values, size * sizeof(int32_t));
  for (int64_t row = 0; sources && row < static_cast<int64_t>(plan.sources.size()); ++row) {
    const EditedEnds ends{EdgeEnds(plan.sources[row], row * plan.edges), kept, kept_count};
    for_each(context, size, SortSources{ends, pairs.values, sources + row * size});
  }
}

}  // namespace segops::cuda
