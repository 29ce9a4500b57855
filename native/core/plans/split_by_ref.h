#pragma once

#include "core/call.h"
#include "core/error.h"
#include "core/ops/split_by_ref.h"

namespace segops {

inline void check_split(const SplitByRef& op, const Call& call) {
  if (!op.num && (!op.sections || op.sections->empty())) {
    fail({"has neither num nor sections, expected one of them"});
  }
  const int64_t rows = call.input(op.kX).rows();
  const int64_t parts = op.num ? op.num : static_cast<int64_t>(op.sections->size());
  if (parts != static_cast<int64_t>(call.output_count())) {
    fail({"has ", call.output_count(), " outputs, expected ", parts,
          op.num ? " (num)" : " (the length of sections)"});
  }
  if (op.num) {
    if (rows % op.num) fail({"X has ", rows, " rows, expected a multiple of ", op.num, " (num)"});
    return;
  }
  int64_t sum = 0;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t section = (*op.sections)[part];
    if (section < 0) fail({"attribute sections[", part, "] is ", section, ", expected at least 0"});
    if (__builtin_add_overflow(sum, section, &sum))
      fail({"attribute sections sums to more than ", INT64_MAX});
  }
  if (sum != rows) fail({"X has ", rows, " rows, expected ", sum, " (the sum of sections)"});
}

// Allocates the parts, and fills them by `copy(to, from, bytes)`.
template <class Copy>
void split(const SplitByRef& op, Call& call, Copy&& copy) {
  check_split(op, call);
  const Tensor& x = call.input(op.kX);
  const char* from = x.as<char>();
  for (size_t part = 0; part < call.output_count(); ++part) {
    const int64_t rows = op.num ? x.rows() / op.num : (*op.sections)[part];
    const int64_t bytes = rows * x.width() * size_of(x.type);
    if (void* to = call.output(part, x.with_leading({rows}))) copy(to, from, bytes);
    from += bytes;
  }
}

}  // namespace segops
