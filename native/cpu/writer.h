// Writes outputs front to back. Large ones bypass the cache, which saves reading each line before it is
// overwritten. That pays only for whole lines, so short pieces are gathered in a buffer first.
#pragma once

#include "cpu/common/context.h"
#include "cpu/simd.h"

// Smaller outputs are likely to be still in the cache when the next node reads them. The fuzzer lowers this.
#ifndef SEGOPS_LEAST_STREAMED_BYTES
#define SEGOPS_LEAST_STREAMED_BYTES (8 << 20)
#endif

namespace segops::cpu::SEGOPS_ISA {

inline bool should_stream([[maybe_unused]] const void* output, [[maybe_unused]] int64_t bytes) {
#ifdef __x86_64__
  return bytes >= SEGOPS_LEAST_STREAMED_BYTES && address(output) % kLineBytes == 0;
#else
  return false;
#endif
}

// `to` is aligned to a vector.
SEGOPS_INLINE void stream(void* to, Floats values) {
#if defined(SEGOPS_X86)
  SEGOPS_X86(stream_ps)(static_cast<float*>(to), values);
#elif defined(__x86_64__) && SEGOPS_VECTOR_BYTES == 16
  _mm_stream_ps(static_cast<float*>(to), values);
#else
  write(to, values);
#endif
}

// Makes this thread's streamed stores visible to others.
SEGOPS_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

// One element's bits, repeated to fill 8 bytes.
inline uint64_t repeat_element(uint64_t bits, int64_t element_bytes) {
  for (int64_t filled = element_bytes; filled < 8; filled *= 2) bits |= bits << 8 * filled;
  return bits;
}

class Writer {
 public:
  static constexpr int64_t kMostReserved = 2048;

  Writer(void* to, bool streaming) : to_(static_cast<char*>(to)), streaming_(streaming) {}
  Writer(const Writer&) = delete;
  ~Writer() {
    drain();
    if (streaming_) finish_streaming();
  }

  // Continues at another place.
  void seek(void* to) {
    if (to == to_ + used_) return;
    drain();
    to_ = static_cast<char*>(to);
  }

  // The place for the next `bytes`, at most kMostReserved. It is valid until the next call.
  SEGOPS_INLINE char* reserve(int64_t bytes) {
    if (!streaming_) return (to_ += bytes) - bytes;
    if (used_ >= kFlushBytes) flush();
    return buffer_ + (used_ += bytes) - bytes;
  }

  void copy(const void* from, int64_t bytes);

  // `pattern` comes from repeat_element.
  void fill(uint64_t pattern, int64_t bytes);

 private:
  static constexpr int64_t kFlushBytes = 512;

  // Writes out the buffer as far as the last line boundary.
  void flush();
  void drain();

  template <class Short, class Lines>
  void append(int64_t bytes, Short&& write_short, Lines&& write_lines);

  char* to_;  // Where the buffer's first byte belongs.
  int64_t used_ = 0;
  bool streaming_;
  alignas(kLineBytes) char buffer_[kFlushBytes + kMostReserved];
};

// A copy on all threads.
void copy_bytes(Context& context, void* to, const void* from, int64_t bytes);

// Runs `f(writer, begin, end)` over ranges of an output's elements, on all threads.
template <class F>
void write_in_parallel(Context& context, void* output, int64_t elements, int64_t element_bytes, F&& f) {
  const bool streaming = should_stream(output, elements * element_bytes);
  context.parallel_ranges(elements, element_bytes, [&](int64_t begin, int64_t end) {
    Writer writer(static_cast<char*>(output) + begin * element_bytes, streaming);
    f(writer, begin, end);
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
