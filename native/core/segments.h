// The rules for the `segments` input. Backends scan the values; what they find is judged here.
#pragma once

#include <cstdint>

#include "core/choices/encoding.h"
#include "core/error.h"

namespace segops {

struct SegmentsPlan {
  static constexpr int64_t kAnyRows = -1;

  Indices values;
  int64_t size;  // of `values`
  Encoding encoding;
  int64_t rows;  // that the segments divide, or kAnyRows
  const char* rows_of;
  const char* name;

  SegmentsPlan(const Tensor& segments, Encoding encoding, int64_t rows = kAnyRows,
               const char* rows_of = "data", const char* name = "segments")
      : values(segments.indices()),
        size(segments.rows()),
        encoding(encoding),
        rows(rows),
        rows_of(rows_of),
        name(name) {
    if (encoding == Encoding::kOffsets && size == 0) {
      fail({name, " is empty, expected N+1 offsets for N segments"});
    }
  }

  SEGOPS_SHARED int64_t count() const { return size - (encoding == Encoding::kOffsets); }

  // `previous` is the value before it, and 0 before the first.
  SEGOPS_SHARED bool accepts(int64_t value, int64_t previous) const {
    if (encoding == Encoding::kLengths) return value >= 0;
    return value >= previous && (rows == kAnyRows || value <= rows);
  }

  [[noreturn]] void refuse(int64_t position, int64_t value, int64_t previous) const {
    const std::string found = name + ("[" + std::to_string(position)) + "] is " + std::to_string(value);
    if (encoding == Encoding::kLengths) fail({found, ", expected a length of at least 0"});
    if (value >= previous) fail({found, ", expected at most ", rows, " (the rows of ", rows_of, ")"});
    fail({found, ", expected at least ", previous, position ? " (offsets never decrease)" : ""});
  }

  void check_sum(int64_t sum, bool overflowed) const {
    if (overflowed) fail({name, " has lengths that sum to more than ", INT64_MAX});
    if (rows != kAnyRows && sum != rows) {
      fail({name, " has lengths that sum to ", sum, ", expected ", rows, " (the rows of ", rows_of, ")"});
    }
  }
};

// The greatest length that a segment may have. Longer ones are clipped, or refused if there is a `why`.
struct LengthLimit {
  int64_t most = INT64_MAX;
  const char* why = nullptr;

  [[noreturn]] void refuse(int64_t segment, int64_t length) const {
    fail({"segments[", segment, "] has length ", length, ", expected at most ", most, " (", why, ")"});
  }
};

}  // namespace segops
