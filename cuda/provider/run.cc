#include "provider/run.h"

#include <utility>

#include "kernels/device.h"

namespace segops::ort {
namespace {

// A plain pointer, since a thread's destructors may run after the CUDA runtime's.
thread_local Run* this_threads = nullptr;

}  // namespace

Capture::Capture(cudaStream_t stream) : stream_(stream) {
  cuda::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
}

Capture::~Capture() {
  if (!stream_) return;
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
  cudaGetLastError();
}

cudaGraphExec_t Capture::finish() {
  cudaGraph_t graph = nullptr;
  cuda::check(cudaStreamEndCapture(std::exchange(stream_, nullptr), &graph));
  cudaGraphExec_t executable = nullptr;
  const cudaError_t result = cudaGraphInstantiateWithFlags(&executable, graph, 0);
  cudaGraphDestroy(graph);
  cuda::check(result);
  return executable;
}

void Run::begin(std::unique_ptr<Run> run) { delete std::exchange(this_threads, run.release()); }

std::unique_ptr<Run> Run::end() { return std::unique_ptr<Run>(std::exchange(this_threads, nullptr)); }

Run* Run::current(Route route) {
  return this_threads && this_threads->route == route ? this_threads : nullptr;
}

cudaStream_t Run::provider_stream() {
  return this_threads && this_threads->capture ? this_threads->capture->stream() : nullptr;
}

}  // namespace segops::ort
