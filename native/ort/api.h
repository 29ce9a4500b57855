// onnxruntime's functions by name, and the passage between its statuses and our exceptions.
#pragma once

#include <cstring>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "ort/abi.h"

namespace segops::ort {

using namespace abi;

struct Functions {
  const Api* table;
#define SEGOPS_DECLARE(position, name, Result, ...) Result (*name)(__VA_ARGS__);
  SEGOPS_API_FUNCTIONS(SEGOPS_DECLARE)
#undef SEGOPS_DECLARE
};

// Valid once `connect` has succeeded.
extern Functions api;

template <class Function>
void look_up(const void* table, size_t position, Function& function) {
  std::memcpy(&function, static_cast<const char*>(table) + position * sizeof(function), sizeof(function));
}

// Fills `api`. Returns a status if the runtime is too old, or if `api` holds the functions of another
// version, which would misread its objects.
Status* connect(const ApiBase& base);

[[noreturn]] void throw_status(Status* status);

inline void check(Status* status) {
  if (status) throw_status(status);
}

inline bool succeeded(Status* status) {
  if (status) api.ReleaseStatus(status);
  return !status;
}

enum class FailureKind : int { kInvalidInput = 1, kOutOfMemory = 2, kOther = 3 };

struct Failure {
  FailureKind kind;
  std::string message;
};

// The exception being handled. The message starts with `label`, unless it has its own.
Failure current_failure(std::string_view label);

// The exception being handled, as a status whose message starts with `label`.
Status* current_exception_status(std::string_view label) noexcept;

// No exception may cross into onnxruntime.
template <class F>
Status* guarded(std::string_view label, F&& f) noexcept {
  try {
    f();
    return nullptr;
  } catch (...) {
    return current_exception_status(label);
  }
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// For the functions that are called once for a string's size, and again for its text.
template <class F>
std::string read_string(F&& read) {
  size_t size = 0;
  check(read(nullptr, &size));
  std::string text(size, '\0');
  check(read(text.data(), &size));
  text.resize(size - 1);
  return text;
}

}  // namespace segops::ort
