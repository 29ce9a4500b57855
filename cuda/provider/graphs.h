// The CUDA graphs of a session on our provider, by their `gpu_graph_id`.
//
// onnxruntime repeats a run until its graph exists. The first allocates the outputs, and the second is
// captured, with its temporaries as the graph's own memory.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "provider/run.h"

namespace segops::ort {

class Graphs {
 public:
  explicit Graphs(int device);
  Graphs(const Graphs&) = delete;
  ~Graphs();

  bool has(int number) const;
  void note_warm(int number);
  // Begins to capture the run, if its turn has come.
  void start(int number, Run& run);
  // Captured work has not been done, so this replays it too.
  void finish_capture(int number, Run& run);
  // Waits, and raises any fault.
  void replay(int number);

 private:
  const int device_;
  cudaStream_t stream_ = nullptr;  // Only for capturing, which the default stream cannot do.
  mutable std::mutex mutex_;
  std::set<int> warm_;
  std::map<int, cudaGraphExec_t> graphs_;
  cuda::PendingChecks checks_;
};

}  // namespace segops::ort
