#include "cpu/program/machine.h"

#include <algorithm>

namespace segops::cpu::SEGOPS_ISA::program {
namespace {

constexpr int kLineFloats = kLineBytes / sizeof(float);
constexpr int kEdgesAhead = 48;

// The first step to read a table's rows, if that reduces them where they lie, and else -1.
int reduction_of(const Steps& steps, int k) {
  for (int reader : steps.stages[static_cast<int>(Stage::kWithEdges)]) {
    const Step& step = steps.all[reader];
    if (std::count(step.operands, step.operands + step.arity, k) == 0) continue;
    return is_reduction(step.opcode) && step.operands[0] == k && steps.all[k].stride >= kFloats ? reader : -1;
  }
  return -1;
}

// Fills whole vectors, so the last may reach past `end`.
template <class T>
SEGOPS_INLINE void fill_vectors(T* to, const T* end, T value) {
  do {
    SEGOPS_UNROLL for (int k = 0; k < kLineFloats; k += kFloats) write(to + k, splat<Vec<T>>(value));
  } while ((to += kLineFloats) < end);
}

int32_t greatest(const int32_t* values, int count) {
  Vec<int32_t> most{};
  int k = 0;
  for (; k + kFloats <= count; k += kFloats) most = Max::combine(most, load(values + k));
  int32_t found = across_lanes<Max, int32_t>(most)[0];
  for (; k < count; ++k) found = greater(found, values[k]);
  return found;
}

const int32_t* index_of(const MessagePlan& plan, const Step& step) {
  return step.opcode == Opcode::kEdge ? plan.order : plan.sources + step.instruction->row * plan.edges;
}

}  // namespace

Machine::Machine(const Job& job)
    : job_(job),
      steps_(job.steps.all.data()),
      type_(job.plan.tensors->type),
      memory_(new float[job.steps.workspace + kLineFloats]),
      workspace_(memory_.get() + -address(memory_.get()) % kLineBytes / sizeof(float)),
      values_(job.steps.all.size()),
      prefetches_(values_.size()) {
  for (size_t k = 0; k < values_.size(); ++k) {
    const Step& step = steps_[k];
    values_[k] = step.level == Level::kShared
                     ? Rows{step.numbers, in_order(), 0, step.stride > kFloats ? kFloats : 0}
                     : Rows{workspace_ + step.place, in_order(), step.stride};
  }
  for (int k : job.steps.stages[static_cast<int>(Stage::kWithEdges)]) {
    const Step& step = steps_[k];
    spreads_ |= step.opcode == Opcode::kSpread;
    if (!is_load(step.opcode)) continue;
    const Tensor& table = job.plan.tensors[step.instruction->tensor];
    // A small table stays in the cache.
    if (step.numbers || table.bytes() < 256 << 10) continue;
    // One request per edge keeps memory busier than a burst of them between two steps does.
    if (const int reader = reduction_of(job.steps, k); reader >= 0 && type_ == DType::kFloat32) {
      prefetches_[reader] = true;
      continue;
    }
    const int64_t size = size_of(type_), reach = size == 4 ? step.stride : greater(step.stride, kFloats);
    streams_.push_back({address(table.data), step.width * size, reach * size, index_of(job.plan, step)});
  }
}

void Machine::run_segments(int64_t begin, int64_t end) {
  const Steps& steps = job_.steps;
  const auto& [before, with, after] = steps.stages;
  const int64_t* offsets = job_.runs.offsets;
  const std::vector<int64_t>& longs = job_.long_segments;
  size_t next_long = std::lower_bound(longs.begin(), longs.end(), begin) - longs.begin();
  for (block_ = begin; block_ < end; block_ += steps.block_segments) {
    const int count = static_cast<int>(lesser<int64_t>(steps.block_segments, end - block_));
    const Span block{0, count, offsets ? offsets + block_ : nullptr};
    for (int k : before) run(k, block);
    for (int first = 0, last; first < count && !with.empty(); first = last) {
      const int64_t* bounds = block.offsets + first;
      for (last = first + 1; last < count && block.offsets[last + 1] - *bounds <= steps.tile_edges;) ++last;
      const Span span{first, last - first, bounds};
      if (bounds[1] - bounds[0] > steps.most_edges) {
        for (int k : with) {
          if (steps_[k].level == Level::kEdge) continue;
          is_reduction(steps_[k].opcode) ? take_reduced(k, next_long, first) : run(k, span);
        }
        ++next_long;
        continue;
      }
      // The next tile's rows are asked for a few at a time, so that memory works while the steps do.
      const int64_t from = block.offsets[last],
                    ahead = lesser<int64_t>(steps.tile_edges, offsets[end] - from);
      const int64_t share = ceil_div<int64_t>(ahead, with.size());
      begin_tile(span, from);
      int64_t asked = 0;
      for (int k : with) {
        prefetch_to(from + (asked = lesser(asked + share, ahead)));
        run(k, span);
      }
    }
    for (int k : after) run(k, block);
  }
}

void Machine::run_piece(size_t long_number, int64_t begin, int64_t end, int pass,
                        const std::vector<char>& needed, double* partial) {
  const auto& [before, with, after] = job_.steps.stages;
  const int tile_edges = job_.steps.tile_edges;
  block_ = job_.long_segments[long_number];
  const Span whole{0, 1, job_.runs.offsets + block_};
  const auto is_per_edge = [&](const Step& step) {
    return step.level == Level::kEdge || (is_reduction(step.opcode) && step.pass > pass);
  };
  for (const std::vector<int>* stage : {&before, &with}) {
    for (int k : *stage) {
      if (!needed[k] || is_per_edge(steps_[k])) continue;
      is_reduction(steps_[k].opcode) ? take_reduced(k, long_number, 0) : run(k, whole);
    }
  }
  prefetched_ = begin;
  for (int64_t first = begin; first < end; first += tile_edges) {
    const int64_t bounds[] = {first, lesser(first + tile_edges, end)};
    const Span span{0, 1, bounds};
    begin_tile(span, lesser(bounds[1] + tile_edges, end));
    for (int k : with) {
      if (!needed[k] || !is_per_edge(steps_[k])) continue;
      run(k, span);
      if (is_reduction(steps_[k].opcode)) {
        combine(steps_[k], register_of(k), partial + job_.reduced_at[k], first == begin);
      }
    }
  }
}

void Machine::begin_tile(Span span, int64_t last_edge) {
  prefetched_ = greater(prefetched_, span.offsets[0]);
  prefetch_to(last_edge);
  for (int k = 0; spreads_ && k < span.count; ++k) {
    fill_vectors(owners_ + (span.offsets[k] - span.offsets[0]),
                 owners_ + (span.offsets[k + 1] - span.offsets[0]), span.first + k);
  }
}

void Machine::prefetch_to(int64_t edge) {
  if (edge <= prefetched_) return;
  for (const auto [table, row_bytes, reach, index] : streams_) {
    for (int64_t p = prefetched_; p < edge; ++p) {
      const uintptr_t row = table + index[p] * row_bytes;
      for (int64_t offset = 0; offset < reach; offset += kLineBytes) prefetch_front<1>(row + offset);
      if ((table | row_bytes) % kLineBytes) prefetch_front<1>(row + reach - 1);
    }
  }
  prefetched_ = edge;
}

void Machine::run(int k, Span span) {
  const Step& step = steps_[k];
  const bool is_per_edge = step.level == Level::kEdge;
  const int rows = is_per_edge ? span.edges() : span.count;
  if (rows == 0) return;
  float* to = register_of(k) + (is_per_edge ? 0 : span.first * step.stride);
  if (step.opcode == Opcode::kSegment) return load(k, block_, in_order(), rows);
  if (is_load(step.opcode)) return load(k, 0, index_of(job_.plan, step) + span.offsets[0], rows);
  if (step.opcode == Opcode::kCount) {
    for (int r = 0; r < rows; ++r) to[r] = static_cast<float>(span.offsets[r + 1] - span.offsets[r]);
    return;
  }
  if (step.opcode == Opcode::kSpread) {
    const Rows& from = values_[step.operands[0]];
    if (step.stride < kFloats) return copy_narrow({from.base, owners_, from.stride}, rows, step.stride, to);
    values_[k] = {from.base, owners_, from.stride};
    return;
  }
  Rows operands[3];
  for (int i = 0; i < step.arity; ++i) {
    operands[i] = values_[step.operands[i]];
    if (!is_per_edge && !is_reduction(step.opcode)) operands[i].base += span.first * operands[i].stride;
  }
  const bool looks_ahead = prefetches_[k] && operands[0].index != in_order() &&
                           span.offsets[span.count] + kEdgesAhead <= job_.runs.end();
  if (step.result < 0)
    return step.loop(step, operands, to, {rows, span.offsets, looks_ahead ? kEdgesAhead : 0});
  if (char* output = static_cast<char*>(job_.outputs[step.result])) {
    const int64_t skipped = is_per_edge ? 0 : block_ * step.width * size_of(type_);
    copy_out(operands[0], rows, step.width, type_, output + skipped,
             is_per_edge ? job_.plan.order + span.offsets[0] : in_order());
  }
}

// Rows stay in their table, unless they are narrow or half, or a vector that starts in one may leave the
// table.
void Machine::load(int k, int64_t first_row, const int32_t* index, int rows) {
  const Step& step = steps_[k];
  const Tensor& tensor = job_.plan.tensors[step.instruction->tensor];
  const int64_t row_bytes = step.width * (type_ == DType::kFloat32 ? 4 : 2), left = tensor.rows() - first_row;
  const char* table = tensor.as<char>() + first_row * row_bytes;
  if (step.numbers ||
      (type_ == DType::kFloat32 && (left - greatest(index, rows) - 1) * step.width >= kFloats)) {
    values_[k] = step.numbers ? Rows{step.numbers, index, step.stride}
                              : Rows{reinterpret_cast<const float*>(table), index, step.width};
    if (step.stride >= kFloats) return;
    copy_narrow(values_[k], rows, step.stride, register_of(k));
  } else {
    copy_in(type_, table, table + left * row_bytes, index, rows, step, register_of(k));
  }
  values_[k] = {register_of(k), in_order(), step.stride};
}

void Machine::take_reduced(int k, size_t long_number, int row) {
  const float* known = job_.reduced + long_number * job_.reduced_width + job_.reduced_at[k];
  std::copy_n(known, steps_[k].width, register_of(k) + row * steps_[k].stride);
}

}  // namespace segops::cpu::SEGOPS_ISA::program
