// Faults that the emulator must catch. Run with one's name, or with "none". Exits with 1 on a wrong result.
#include <cuda_runtime.h>

#include <string>

namespace {

constexpr unsigned kThreads = 64;

// Each thread reads what the one before it wrote, which ascending order gets right without a barrier.
__global__ void shift(int* output, const std::string& fault) {
  __shared__ int values[kThreads];
  values[threadIdx.x + (fault == "shared_overrun")] = static_cast<int>(threadIdx.x);
  if (fault == "divergent_barrier" && threadIdx.x >= 32) return;
  if (fault != "missing_barrier") __syncthreads();
  output[threadIdx.x + (fault == "overrun")] = threadIdx.x ? values[threadIdx.x - 1] : -1;
  if (fault == "misaligned") *reinterpret_cast<int64_t*>(output + 1) = 0;
}

}  // namespace

int main(int, char** arguments) {
  const std::string fault = arguments[1];
  cudaMemPool_t pool;
  const cudaMemPoolProps properties{};
  cudaMemPoolCreate(&pool, &properties);
  void* output = nullptr;
  constexpr size_t kBytes = kThreads * sizeof(int);
  int* results = nullptr;
  cudaHostAlloc(reinterpret_cast<void**>(&results), kBytes, 0);
  std::memset(results, 0, kBytes);
  cudaMallocFromPoolAsync(&output, kBytes, pool, nullptr);
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  emulator::launch(1, kThreads, fault == "wrong_stream" ? nullptr : stream,
                   [&] { shift(static_cast<int*>(output), fault); });
  if (fault == "host_access") return *static_cast<volatile int*>(output) == 0;
  cudaMemcpyAsync(results, output, kBytes, cudaMemcpyDeviceToHost, stream);
  if (fault != "missing_wait") cudaStreamSynchronize(stream);
  for (int thread = 0; thread < static_cast<int>(kThreads); ++thread) {
    if (results[thread] != thread - 1) return 1;
  }
  return 0;
}
