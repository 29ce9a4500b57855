// Streams, events and graphs. Work is as late as CUDA allows: it is done only when something waits for it. So
// a missing wait, or work on the wrong stream, leaves garbage where a result should be.
#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "emulator.h"

using namespace emulator;
using Work = std::function<void()>;

struct EmulatedGraph {
  std::vector<Work> work;
};

// Streams are never freed, so that use after destruction is caught.
struct EmulatedStream {
  int device;
  bool is_blocking;  // It takes turns with the default stream.
  bool is_destroyed = false;
  std::deque<Work> pending{};
  uint64_t enqueued = 0, before_last_frees = 0;
  std::optional<EmulatedGraph> capture{};
  bool is_spoiled = false;

  uint64_t started() const { return enqueued - pending.size(); }

  void run_until(uint64_t count) {
    while (started() < count) {
      const Work work = std::move(pending.front());
      pending.pop_front();
      work();
    }
  }

  void push(Work work, bool is_free = false) {
    pending.push_back(std::move(work));
    ++enqueued;
    if (!is_free) before_last_frees = enqueued;
  }

  void follow(EmulatedStream* other, uint64_t count) {
    if (other->started() < count) push([=] { other->run_until(count); });
  }
};

struct EmulatedEvent {
  EmulatedStream* stream = nullptr;
  uint64_t count = 0;
};

namespace {

// Each device's default stream comes first.
std::vector<EmulatedStream*>& streams() {
  static auto& all = *new std::vector{new EmulatedStream{0, false}, new EmulatedStream{1, false}};
  return all;
}

EmulatedStream& resolve(cudaStream_t stream) {
  const bool is_default = reinterpret_cast<uintptr_t>(stream) <= 1;  // 1 is cudaStreamLegacy.
  if (!is_default && stream->is_destroyed) fault("a destroyed stream is used");
  return is_default ? *streams()[device_in_use()] : *stream;
}

void order_with_default_stream(EmulatedStream& stream) {
  EmulatedStream* const standard = streams()[stream.device];
  if (stream.is_blocking) stream.follow(standard, standard->enqueued);
  if (&stream != standard) return;
  for (EmulatedStream* other : streams()) {
    if (other->is_blocking && other->device == stream.device) stream.follow(other, other->enqueued);
  }
}

bool run_until(EmulatedStream& stream, uint64_t count) {
  if (stream.started() >= count) return false;
  const bool has_work = stream.started() < stream.before_last_frees;
  open_device_memory(true);
  stream.run_until(count);
  open_device_memory(false);
  return has_work;
}

cudaError_t spoil(EmulatedStream& stream) {
  stream.is_spoiled = true;
  return failed(cudaErrorStreamCaptureUnsupported);
}

}  // namespace

cudaError_t emulator::enqueue(cudaStream_t given, Work work, bool is_free) {
  const auto held = lock();
  EmulatedStream& stream = resolve(given);
  if (stream.is_spoiled) return failed(cudaErrorStreamCaptureInvalidated);
  if (stream.capture) {
    stream.capture->work.push_back(std::move(work));
  } else {
    order_with_default_stream(stream);
    stream.push(std::move(work), is_free);
  }
  return cudaSuccess;
}

cudaError_t emulator::wait_for(cudaStream_t given) {
  const auto held = lock();
  EmulatedStream& stream = resolve(given);
  if (stream.capture) return spoil(stream);
  order_with_default_stream(stream);
  counts.waits += run_until(stream, stream.enqueued);
  trim_pools();
  return cudaSuccess;
}

void emulator::drain_all() {
  const auto held = lock();
  for (EmulatedStream* stream : streams()) run_until(*stream, stream->enqueued);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const auto held = lock();
  *stream = streams().emplace_back(new EmulatedStream{device_in_use(), flags != cudaStreamNonBlocking});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto held = lock();
  run_until(resolve(stream), stream->enqueued);
  stream->is_destroyed = true;
  streams().erase(std::find(streams().begin(), streams().end(), stream));
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return is_set_to("SEGOPS_EMULATOR_PLANT", "missing_wait") ? cudaSuccess : wait_for(stream);
}

cudaError_t cudaDeviceSynchronize() {
  const auto held = lock();
  bool has_waited = false;
  for (EmulatedStream* stream : streams()) {
    if (stream->device != device_in_use()) continue;
    if (stream->capture) return spoil(*stream);
    has_waited |= run_until(*stream, stream->enqueued);
  }
  counts.waits += has_waited;
  trim_pools();
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new EmulatedEvent;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t given) {
  const auto held = lock();
  EmulatedStream& stream = resolve(given);
  *event = {&stream, stream.enqueued};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto held = lock();
  if (!event->stream) return cudaSuccess;
  if (event->stream->capture) return spoil(*event->stream);
  counts.waits += run_until(*event->stream, event->count);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto held = lock();
  if (event->stream) resolve(stream).follow(event->stream, event->count);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t given, cudaStreamCaptureStatus* status) {
  const auto held = lock();
  const EmulatedStream& stream = resolve(given);
  *status = stream.is_spoiled ? cudaStreamCaptureStatusInvalidated
            : stream.capture  ? cudaStreamCaptureStatusActive
                              : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t given, cudaStreamCaptureMode) {
  const auto held = lock();
  if (!given) return failed(cudaErrorStreamCaptureUnsupported);
  if (resolve(given).capture) return failed(cudaErrorIllegalState);
  given->capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t given, cudaGraph_t* graph) {
  const auto held = lock();
  EmulatedStream& stream = resolve(given);
  if (!stream.capture) return failed(cudaErrorIllegalState);
  *graph = stream.is_spoiled ? nullptr : new EmulatedGraph(std::move(*stream.capture));
  stream.capture.reset();
  stream.is_spoiled = false;
  return *graph ? cudaSuccess : failed(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = new EmulatedGraph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto held = lock();
  ++counts.graph_launches;
  for (const Work& work : executable->work) enqueue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const auto held = lock();
  delete graph;
  return cudaSuccess;
}
