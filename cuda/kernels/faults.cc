#include "kernels/faults.h"

#include <algorithm>
#include <mutex>

#include "core/error.h"
#include "kernels/device.h"

namespace segops::cuda {
namespace {

// Pinning memory takes far longer than a run, so records are kept for reuse. Those in here are blank.
class RecordPool {
 public:
  FaultRecord* take() {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) grow();
    FaultRecord* record = free_.back();
    free_.pop_back();
    return record;
  }

  void give_back(FaultRecord* record) {
    if (record->is_marked) *record = {};
    const std::lock_guard lock(mutex_);
    free_.push_back(record);
  }

 private:
  static constexpr size_t kGrowth = 256;

  void grow() {
    free_.reserve(total_ + kGrowth);  // So that giving back cannot fail.
    void* block = nullptr;
    check(cudaHostAlloc(&block, kGrowth * sizeof(FaultRecord), cudaHostAllocMapped | cudaHostAllocPortable));
    for (size_t i = 0; i < kGrowth; ++i)
      free_.push_back(new (static_cast<FaultRecord*>(block) + i) FaultRecord{});
    total_ += kGrowth;
  }

  std::mutex mutex_;
  std::vector<FaultRecord*> free_;
  size_t total_ = 0;
};

RecordPool& pool() {
  static RecordPool& instance = *new RecordPool;
  return instance;
}

}  // namespace

FaultRecord* ignored_record() {
  static FaultRecord* const record = pool().take();
  return record;
}

Check::Check(const std::string& label, std::function<void(const Fault&)> refuse)
    : label_(&label),
      refuse_(std::move(refuse)),
      record_(pool().take(), [](FaultRecord* record) { pool().give_back(record); }) {}

void Check::refuse_if_failed() const {
  if (!record_->is_marked) return;
  Fault first{INT64_MAX, 0, 0};
  for (int block = 0; block < FaultRecord::kBlocks; ++block) {
    const Fault& fault = record_->faults[block];
    if (record_->has_fault[block] && fault.position < first.position) first = fault;
  }
  try {
    refuse_(first);
  } catch (const InvalidInput& error) {
    throw LabelledInvalidInput(*label_ + ": " + error.what());
  }
}

void Check::reset() const {
  if (record_->is_marked) *record_ = {};
}

PendingChecks::~PendingChecks() {
  try {
    wait();
  } catch (const std::exception&) {
    // The stream or the runtime is out of use, and writes no more records.
  }
}

FaultRecord* PendingChecks::add(Check check, int device, cudaStream_t stream) {
  const std::pair place(device, stream);
  if (std::find(streams_.begin(), streams_.end(), place) == streams_.end()) streams_.push_back(place);
  return checks_.emplace_back(std::move(check)).record();
}

void PendingChecks::settle() {
  wait();
  streams_.clear();
  for (const Check& each : checks_) each.refuse_if_failed();
  checks_.clear();
}

void PendingChecks::settle_replay() const {
  wait();
  try {
    for (const Check& each : checks_) each.refuse_if_failed();
  } catch (...) {
    for (const Check& each : checks_) each.reset();
    throw;
  }
}

void PendingChecks::wait() const {
  for (const auto& [device, stream] : streams_) {
    const DeviceScope scope(device);
    check(cudaStreamSynchronize(stream));
  }
}

}  // namespace segops::cuda
