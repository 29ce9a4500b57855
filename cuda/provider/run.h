// The run that this thread is making, if someone will read its checks at the end. onnxruntime computes a
// run's nodes on the caller's thread, except in its parallel mode. A node that finds no run waits for its own
// checks.
#pragma once

#include <memory>
#include <optional>

#include "kernels/faults.h"
#include "ort/api.h"

namespace segops::ort {

// Our provider begins and ends its runs itself. Under onnxruntime-gpu's, the application does: see
// exports.cc.
enum class Route { kOurProvider, kCudaProvider };

// A stream that is being captured for our provider. If nobody takes the graph, it is dropped.
class Capture {
 public:
  explicit Capture(cudaStream_t stream);
  Capture(const Capture&) = delete;
  ~Capture();

  cudaStream_t stream() const { return stream_; }
  cudaGraphExec_t finish();

 private:
  cudaStream_t stream_;
};

struct Run {
  explicit Run(Route route) : route(route) {}

  // Replaces any run of this thread that never ended, as when onnxruntime throws.
  static void begin(std::unique_ptr<Run> run);
  static std::unique_ptr<Run> end();
  static Run* current(Route route);

  // Where our provider works: the default stream, unless it is capturing.
  static cudaStream_t provider_stream();

  const Route route;
  cuda::PendingChecks checks;
  cuda::PendingChecks* captured_checks = nullptr;  // Those of the session's graphs, which outlive the run.
  std::optional<Capture> capture;
  bool has_nodes = false, has_failed = false;
  // What failed under capture, where onnxruntime reports only that the capture did.
  std::optional<Failure> capture_failure;
};

}  // namespace segops::ort
