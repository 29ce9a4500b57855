// Launches, and the element-wise kernels that most operators are made of.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "kernels/context.h"

// Promising only two blocks per multiprocessor allows 128 registers. Left to guess, ptxas spills.
#define SEGOPS_KERNEL __global__ void __launch_bounds__(kBlock, 2)
#define SEGOPS_DEVICE __device__ __forceinline__
#ifdef __CUDACC__
#define SEGOPS_UNROLLED _Pragma("unroll")
#else
#define SEGOPS_UNROLLED
#endif

namespace segops::cuda {

inline constexpr int kBlock = 256;
inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;

// Kernels stride over their work, so the grid need only fill the card a few times.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), int64_t threads, Arguments... arguments) {
  if (threads == 0) return;
  const int64_t most = 64 * int64_t{context.device.multiprocessors};
  const auto blocks = static_cast<unsigned>(lesser(ceil_div<int64_t>(threads, kBlock), most));
#ifdef __CUDACC__
  kernel<<<blocks, kBlock, 0, context.stream>>>(arguments...);
#else
  emulator::launch(blocks, kBlock, [&] { kernel(arguments...); });
#endif
  check(cudaGetLastError());
}

SEGOPS_DEVICE int64_t thread_number() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }
SEGOPS_DEVICE int64_t thread_count() { return int64_t{gridDim.x} * kBlock; }

template <class F>
SEGOPS_KERNEL for_each_kernel(int64_t count, F f) {
  for (int64_t i = thread_number(); i < count; i += thread_count()) f(i);
}

// Runs `f(i)` for each i in [0, count).
template <class F>
void for_each(const Context& context, int64_t count, F f) {
  launch(context, for_each_kernel<F>, count, count, f);
}

// A value on its way to `output[at]`, or nowhere if `at` is negative.
template <class U>
struct Move {
  U value;
  int64_t at;
};

inline constexpr int kMovesPerThread = 4;

// Several loads are issued before the first store, which it takes to keep memory busy.
template <class U, class F>
SEGOPS_KERNEL move_kernel(U* output, int64_t count, F f) {
  constexpr int64_t kTile = kBlock * kMovesPerThread;
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < count; first += gridDim.x * kTile) {
    Move<U> moves[kMovesPerThread];
    SEGOPS_UNROLLED for (int k = 0; k < kMovesPerThread; ++k) {
      moves[k] = first + k * kBlock < count ? f(first + k * kBlock) : Move<U>{U{}, -1};
    }
    SEGOPS_UNROLLED for (int k = 0; k < kMovesPerThread; ++k) {
      if (moves[k].at >= 0) output[moves[k].at] = moves[k].value;
    }
  }
}

// Carries out the move `f(i)` for each i in [0, count).
template <class U, class F>
void move_each(const Context& context, U* output, int64_t count, F f) {
  launch(context, move_kernel<U, F>, ceil_div<int64_t>(count, kMovesPerThread), output, count, f);
}

// How many of the first `size` values of an ascending sequence are below `bound`.
template <class Sequence>
SEGOPS_DEVICE int64_t count_below(const Sequence& values, int64_t size, int64_t bound) {
  int64_t first = 0;
  while (size > 0) {
    const int64_t half = size / 2;
    const bool is_below = values[first + half] < bound;
    first += is_below ? half + 1 : 0;
    size = is_below ? size - half - 1 : half;
  }
  return first;
}

}  // namespace segops::cuda
