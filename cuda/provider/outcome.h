// How the exported functions that onnxruntime does not call report a failure: they return its FailureKind, or
// 0, and SegopsLastError gives its message.
#pragma once

#include "ort/api.h"

namespace segops::ort {

// Keeps the message for this thread.
int keep(const Failure& failure);

template <class F>
int outcome_of(std::string_view label, F&& f) noexcept {
  try {
    try {
      f();
      return 0;
    } catch (...) {
      return keep(current_failure(label));
    }
  } catch (...) {
    return static_cast<int>(FailureKind::kOutOfMemory);
  }
}

}  // namespace segops::ort
