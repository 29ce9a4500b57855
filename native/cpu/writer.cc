#include "cpu/writer.h"

#include "cpu/common/processor.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

int64_t to_line_boundary(const char* pointer) { return static_cast<int64_t>(-address(pointer) % kLineBytes); }

// Writes whole lines of a large output, with `vector_at(offset)`.
template <class F>
SEGOPS_INLINE void write_lines_of(char* to, int64_t bytes, F vector_at) {
  constexpr int64_t kBytesAhead = 2048;
  const bool prefetches = has_slow_streaming_stores();
  for (int64_t line = 0; line < bytes; line += kLineBytes) {
    if (prefetches) {
      prefetch<1>(address(to) + line + kBytesAhead);
      SEGOPS_UNROLL for (int k = 0; k < kLineBytes; k += kVectorBytes)
          write(to + line + k, vector_at(line + k));
    } else {
      SEGOPS_UNROLL for (int k = 0; k < kLineBytes; k += kVectorBytes)
          stream(to + line + k, vector_at(line + k));
    }
  }
}

SEGOPS_INLINE void stream_lines(char* to, const char* from, int64_t bytes) {
  write_lines_of(to, bytes, [=](int64_t at) SEGOPS_INLINE_LAMBDA { return read<Floats>(from + at); });
}

}  // namespace

void Writer::flush() {
  const int64_t head = to_line_boundary(to_);
  if (used_ < head) return;
  const int64_t done = head + (used_ - head) / kLineBytes * kLineBytes;
  copy_short<kLineBytes / 2>(to_, buffer_, head);
  stream_lines(to_ + head, buffer_ + head, done - head);
  to_ += done;
  used_ -= done;
  if (used_) std::memmove(buffer_, buffer_ + done, used_);
}

void Writer::drain() {
  if (!used_) return;
  flush();
  std::memcpy(to_, buffer_, used_);
  to_ += used_;
  used_ = 0;
}

// The two functions take (to, offset into the piece, bytes).
template <class Short, class Lines>
SEGOPS_INLINE void Writer::append(int64_t bytes, Short&& write_short, Lines&& write_lines) {
  if (bytes == 0) return;
  if (!streaming_ || bytes < kFlushBytes) return write_short(reserve(bytes), 0, bytes);
  const int64_t head = to_line_boundary(to_ + used_), lines = (bytes - head) / kLineBytes * kLineBytes;
  if (head) write_short(reserve(head), 0, head);
  if (used_) flush();
  write_lines(to_, head, lines);
  to_ += lines;
  if (const int64_t tail = bytes - head - lines) write_short(reserve(tail), head + lines, tail);
}

void Writer::copy(const void* from, int64_t bytes) {
  const char* source = static_cast<const char*>(from);
  append(
      bytes, [&](char* to, int64_t offset, int64_t count) { std::memcpy(to, source + offset, count); },
      [&](char* to, int64_t offset, int64_t count) { stream_lines(to, source + offset, count); });
}

void Writer::fill(uint64_t pattern, int64_t bytes) {
  const Floats values = bit_cast<Floats>(splat<Vec<uint64_t>>(pattern));
  append(
      bytes,
      [&](char* to, int64_t, int64_t count) {
        if (count < kVectorBytes) return copy_short<kVectorBytes / 2>(to, &values, count);
        for (int64_t k = 0; k < count - kVectorBytes; k += kVectorBytes) write(to + k, values);
        write(to + count - kVectorBytes, values);
      },
      [&](char* to, int64_t, int64_t count) {
        write_lines_of(to, count, [=](int64_t) SEGOPS_INLINE_LAMBDA { return values; });
      });
}

void copy_bytes(Context& context, void* to, const void* from, int64_t bytes) {
  write_in_parallel(context, to, bytes, 1, [&](Writer& writer, int64_t begin, int64_t end) {
    writer.copy(static_cast<const char*>(from) + begin, end - begin);
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
