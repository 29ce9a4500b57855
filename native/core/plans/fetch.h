#pragma once

#include "core/call.h"
#include "core/error.h"
#include "core/ops/fetch.h"

namespace segops {

// Allocates Y, and fills it by `copy(to, from, bytes)`.
template <class Copy>
void fetch(const Fetch& op, Call& call, Copy&& copy) {
  const Tensor& x = call.input(op.kX);
  if (op.data_type && *op.data_type != static_cast<int64_t>(x.type)) {
    const auto wanted = static_cast<DType>(*op.data_type);
    if (static_cast<int64_t>(wanted) != *op.data_type || !size_of(wanted)) {
      fail({"attribute data_type is ", *op.data_type, ", expected an element type that X may have"});
    }
    fail({"X has type ", x.type, ", expected ", wanted, " (data_type)"});
  }
  if (op.dims) require_shape("X", x, *op.dims, "dims");
  copy(call.output(0, x.shape), x.data, x.bytes());
}

}  // namespace segops
