// One run of one node, as plans and kernels see it on any device.
#pragma once

#include <cstdint>

#include "core/signature.h"
#include "core/tensor.h"

namespace segops {

// The most bytes that one output may have, and the reason to give.
struct OutputLimit {
  int64_t bytes;
  const char* why;

  OutputLimit or_lower(OutputLimit other) const { return other.bytes < bytes ? other : *this; }
};

// The physical memory, or the container's share of it.
OutputLimit machine_memory();

class Call {
 public:
  // Presence, ranks and types have been checked.
  const Tensor& input(size_t position) const { return inputs_[position]; }
  // A variadic input's tensors run from its own position to this.
  size_t input_count() const { return inputs_.size(); }

  virtual size_t output_count() const = 0;
  virtual bool has_output(size_t position) const = 0;

  // Allocates an output, unless it is too large. Null if it is omitted; possibly null if it is empty.
  void* output(size_t position, const Shape& shape);

 protected:
  // The subclass fills the first `given` of `inputs_`, and has the signature check them.
  Call(const Signature& signature, size_t given, OutputLimit limit)
      : signature_(signature), inputs_(greater(given, signature.input_count)), limit_(limit) {}
  ~Call() = default;

  virtual void* allocate_output(size_t position, DType type, const Shape& shape) = 0;

  const Signature& signature_;
  std::vector<Tensor> inputs_;

 private:
  DType output_type(size_t position) const;
  void check_output(size_t position, const Shape& shape) const;

  OutputLimit limit_;
};

}  // namespace segops
