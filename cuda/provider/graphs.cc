#include "provider/graphs.h"

#include "core/error.h"
#include "kernels/device.h"

namespace segops::ort {
namespace {

constexpr int kNeverCaptured = -1;

}  // namespace

Graphs::Graphs(int device) : device_(device) {
  const cuda::DeviceScope scope(device);
  cuda::check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
}

Graphs::~Graphs() {
  checks_.forget_streams();
  for (const auto& [number, graph] : graphs_) cudaGraphExecDestroy(graph);
  cudaStreamDestroy(stream_);
  cudaGetLastError();
}

bool Graphs::has(int number) const {
  const std::lock_guard lock(mutex_);
  return graphs_.count(number);
}

void Graphs::note_warm(int number) {
  const std::lock_guard lock(mutex_);
  if (number != kNeverCaptured) warm_.insert(number);
}

void Graphs::start(int number, Run& run) {
  const std::lock_guard lock(mutex_);
  if (!warm_.erase(number)) return;
  const cuda::DeviceScope scope(device_);
  run.capture.emplace(stream_);
  run.captured_checks = &checks_;
}

void Graphs::finish_capture(int number, Run& run) {
  {
    const std::lock_guard lock(mutex_);
    checks_.forget_streams();
    if (run.has_failed) return;
    if (!run.has_nodes)
      fail({"has no node to capture on this thread, expected the sequential execution mode"});
    const cuda::DeviceScope scope(device_);
    graphs_[number] = run.capture->finish();
  }
  replay(number);
}

void Graphs::replay(int number) {
  const std::lock_guard lock(mutex_);
  const cuda::DeviceScope scope(device_);
  cuda::check(cudaGraphLaunch(graphs_.at(number), nullptr));
  cuda::check(cudaStreamSynchronize(nullptr));
  checks_.settle_replay();
}

}  // namespace segops::ort
