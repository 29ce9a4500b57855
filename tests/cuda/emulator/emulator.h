// What the emulator's parts share.
#pragma once

#include <cuda_runtime.h>

#include <mutex>

namespace emulator {

inline constexpr int kDevices = 2, kHost = -1;

// What tests can read. A launch is a kernel, a memset, or a copy within the device. A wait counts if it finds
// work that has not been done.
struct Counts {
  int64_t launches, sorts, waits, graph_launches, pool_growths;
};
extern Counts counts;

// Null until the thread selects a device, or uses device 0 by default.
extern thread_local int* current_device;
int device_in_use();
int visible_devices();

long long setting(const char* name, long long otherwise);
bool is_set_to(const char* name, const char* value);

[[noreturn]] void fault(const char* what);
// Makes it the thread's last error too.
cudaError_t failed(cudaError_t error);

// Every call holds it, so that work runs alone.
std::unique_lock<std::recursive_mutex> lock();

// `work` runs when the stream is waited for, or each time that the graph which captures it does.
// A wait that finds only frees, which cost a GPU nothing, is not counted.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work, bool is_free = false);
// cudaStreamSynchronize, which no planted fault leaves out.
cudaError_t wait_for(cudaStream_t stream);
// Does the work of all streams, as CUDA may before it reuses memory. It does not count as a wait.
void drain_all();

// Device memory is accessible only while work runs.
void open_device_memory(bool is_open);
// At a wait, pools give back what they hold beyond their thresholds.
void trim_pools();

}  // namespace emulator
