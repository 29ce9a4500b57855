// How bad input that a kernel finds reaches the host, without a wait of its own.
//
// Kernels stay in bounds whatever their input holds, and write what they find wrong to a record in mapped
// host memory. Whoever next waits for the stream reads the records, and raises the CPU's error for the first.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace segops::cuda {

struct Fault {
  int64_t position, value;
  int64_t previous;  // The value before it, in offsets.
};

// Each block that checks has a place for its own first fault, so host memory needs no atomics.
struct FaultRecord {
  static constexpr int kBlocks = 64;

  int is_marked;
  int has_fault[kBlocks];
  Fault faults[kBlocks];
};

// A record that nobody reads.
FaultRecord* ignored_record();

// One rule about one input. It must not be destroyed while a kernel may still write its record.
class Check {
 public:
  // `refuse` throws InvalidInput. `label` names the node, and outlives the check.
  Check(const std::string& label, std::function<void(const Fault&)> refuse);

  FaultRecord* record() const { return record_.get(); }
  void refuse_if_failed() const;
  void reset() const;

 private:
  const std::string* label_;
  std::function<void(const Fault&)> refuse_;
  std::unique_ptr<FaultRecord, void (*)(FaultRecord*)> record_;
};

// Checks whose kernels have been enqueued or captured, in the order in which the CPU would make them.
class PendingChecks {
 public:
  PendingChecks() = default;
  PendingChecks(const PendingChecks&) = delete;
  ~PendingChecks();

  size_t size() const { return checks_.size(); }
  FaultRecord* add(Check check, int device, cudaStream_t stream);

  // Waits, and throws for the first fault. If there is none, the checks are done with.
  void settle();
  // Likewise for a captured graph, whose checks serve its next replay too.
  void settle_replay() const;
  // For a captured graph whose stream may be gone, and whose last replay has been waited for.
  void forget_streams() { streams_.clear(); }

 private:
  void wait() const;

  std::vector<Check> checks_;
  std::vector<std::pair<int, cudaStream_t>> streams_;
};

}  // namespace segops::cuda
