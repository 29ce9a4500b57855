// The simulated device's threads. Stacks are switched directly, as swapcontext is ten times slower.
#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

#include <utility>

#include "emulator.h"

#ifndef __x86_64__
#error "The emulator switches stacks on x86-64 only."
#endif

// Saves the callee-saved registers and the stack pointer in `*from`, and resumes those in `to`.
extern "C" void emulator_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .hidden emulator_switch
  .globl emulator_switch
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

emulator::Coordinate threadIdx, blockIdx, gridDim;

namespace {

constexpr unsigned kMostThreads = 256, kWarp = 32;
constexpr size_t kStackBytes = 64 << 10;

enum class State { kAtShuffle, kAtBarrier, kDone };

struct Stack {
  void* pointer = nullptr;
  const void* bottom = nullptr;
  size_t size = 0;
};

struct Fiber {
  Stack stack;
  State state;
  // Shuffles alternate between two slots, since a lane may reach the next before others have read this one.
  uint64_t offered[2];
  unsigned shuffles;
};

// Launches run one at a time.
Fiber fibers[kMostThreads];
Stack scheduler;
const std::function<void()>* current_kernel;
bool gathering_votes,
    vote;  // Of the barrier that threads are reaching, and of the one that they are leaving.

void switch_to(Stack& from, const Stack& to) {
#ifdef __SANITIZE_ADDRESS__
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.bottom, to.size);
  emulator_switch(&from.pointer, to.pointer);
  const bool in_fiber = &from != &scheduler;
  __sanitizer_finish_switch_fiber(fake_stack, in_fiber ? &scheduler.bottom : nullptr,
                                  in_fiber ? &scheduler.size : nullptr);
#else
  emulator_switch(&from.pointer, to.pointer);
#endif
}

void wait_as(State state) {
  fibers[threadIdx.x].state = state;
  switch_to(fibers[threadIdx.x].stack, scheduler);
}

// A fiber serves the same thread number in every block of every launch.
void serve() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.bottom, &scheduler.size);
#endif
  for (;; wait_as(State::kDone)) (*current_kernel)();
}

void resume(unsigned thread) {
  Stack& stack = fibers[thread].stack;
  if (!stack.pointer) {
    void* bottom = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void** top = static_cast<void**>(bottom) + kStackBytes / sizeof(void*);
    top[-2] = reinterpret_cast<void*>(serve);  // Above six registers, and aligned as after a call.
    stack = {top - 8, bottom, kStackBytes};
  }
  threadIdx.x = thread;
  switch_to(scheduler, stack);
}

// Runs a warp until it ends or reaches a barrier, and says which. Our kernels shuffle with whole warps.
State run_warp(unsigned first, bool reverse) {
  for (;;) {
    for (unsigned lane = 0; lane < kWarp; ++lane) resume(first + (reverse ? kWarp - 1 - lane : lane));
    const State state = fibers[first].state;
    for (unsigned lane = 1; lane < kWarp; ++lane) {
      if (fibers[first + lane].state != state) emulator::fault("a warp diverges at a shuffle or a barrier");
    }
    if (state != State::kAtShuffle) return state;
  }
}

void run_block(unsigned threads, bool reverse) {
  for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].shuffles = 0;
  for (unsigned waiting = threads; waiting > 0;) {
    waiting = 0;
    for (unsigned first = 0; first < threads; first += kWarp) {
      waiting +=
          run_warp(reverse ? threads - kWarp - first : first, reverse) == State::kAtBarrier ? kWarp : 0;
    }
    if (waiting > 0 && waiting < threads) emulator::fault("a block diverges at a barrier");
    vote = std::exchange(gathering_votes, false);
  }
}

}  // namespace

void emulator::launch(unsigned blocks, unsigned threads, cudaStream_t stream, std::function<void()> kernel) {
  if (blocks == 0 || threads == 0 || threads > kMostThreads || threads % kWarp)
    fault("a launch has a bad shape");
  if (device_in_use() == setting("SEGOPS_EMULATOR_UNKNOWN_DEVICE", kHost)) {
    failed(cudaErrorNoKernelImageForDevice);
    return;
  }
  const bool reverse = is_set_to("SEGOPS_EMULATOR_ORDER", "reverse");
  const auto held = lock();
  ++counts.launches;
  enqueue(is_set_to("SEGOPS_EMULATOR_PLANT", "wrong_stream") ? nullptr : stream, [=] {
    current_kernel = &kernel;
    gridDim.x = blocks;
    for (unsigned block = 0; block < blocks; ++block) {
      blockIdx.x = reverse ? blocks - 1 - block : block;
      run_block(threads, reverse);
    }
  });
}

uint64_t emulator::exchange(uint64_t bits, unsigned from) {
  const unsigned thread = threadIdx.x, slot = fibers[thread].shuffles++ % 2;
  fibers[thread].offered[slot] = bits;
  wait_as(State::kAtShuffle);
  return fibers[thread / kWarp * kWarp + from].offered[slot];
}

void __nanosleep(unsigned) { emulator::fault("a block waits for one that has not started"); }

int __syncthreads_or(int predicate) {
  gathering_votes |= predicate != 0;
  wait_as(State::kAtBarrier);
  return vote;
}
