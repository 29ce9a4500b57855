// A node's tensors during one run on a GPU, each in a place where its reader can reach it.
#pragma once

#include <vector>

#include "kernels/context.h"
#include "ort/node.h"

namespace segops::ort {

class GpuCall final : public NodeCall {
 public:
  // The device is current.
  GpuCall(const Node& node, KernelContext* kernel_context, const cuda::Device& device, cudaStream_t stream,
          cuda::Reporting reporting);

  cuda::Context context;

 private:
  void place_input(size_t position, const InputSpec& spec, int gpu);
  void* allocate_output(size_t position, DType type, const Shape& shape) override;

  std::vector<std::vector<int64_t>> downloaded_;
};

}  // namespace segops::ort
