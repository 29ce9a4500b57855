// Launches, and the element-wise kernel that the simple steps are made of.
#pragma once

#include <cstdint>
#include <new>

#include "core/portable.h"
#include "kernels/context.h"

// `blocks` per multiprocessor bounds the registers: 2 allows 128, and 4 allows 64. Left to guess, ptxas
// spills.
#define SEGOPS_KERNEL_OF(blocks) __global__ void __launch_bounds__(kBlock, blocks)
#define SEGOPS_KERNEL SEGOPS_KERNEL_OF(2)
#define SEGOPS_DEVICE __device__ __forceinline__
#ifdef __CUDACC__
#define SEGOPS_UNROLLED _Pragma("unroll")
#define SEGOPS_ROLLED _Pragma("unroll 1")
#else
#define SEGOPS_UNROLLED
#define SEGOPS_ROLLED
#endif

namespace segops::cuda {

inline constexpr int kBlock = 256;
inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;

inline int64_t blocks_for(int64_t threads) { return ceil_div<int64_t>(threads, kBlock); }

template <class... Parameters, class... Arguments>
void launch_blocks(cudaStream_t stream, void (*kernel)(Parameters...), int64_t blocks,
                   Arguments... arguments) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::bad_alloc();  // No card holds the tensors of so many threads.
#ifdef __CUDACC__
  kernel<<<static_cast<unsigned>(blocks), kBlock, 0, stream>>>(arguments...);
#else
  emulator::launch(static_cast<unsigned>(blocks), kBlock, stream, [=] { kernel(arguments...); });
#endif
  check(cudaGetLastError());
}

// For kernels that stride over their work, whose grid need only fill the card a few times.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), int64_t threads, Arguments... arguments) {
  const int64_t most = 64 * int64_t{context.device.multiprocessors};
  launch_blocks(context.stream, kernel, lesser(blocks_for(threads), most), arguments...);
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

// Raises `target` to the greatest `value` of the warp, with one atomic.
SEGOPS_DEVICE void atomic_max_of_warp(unsigned long long* target, unsigned long long value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = greater(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  if (threadIdx.x % kWarp == 0 && value > 0) atomicMax(target, value);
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
