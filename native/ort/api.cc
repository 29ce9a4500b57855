#include "ort/api.h"

#include <mutex>
#include <new>
#include <stdexcept>

#include "core/error.h"

namespace segops::ort {
namespace {

// Names and attributes come from the model, and Python cannot raise a message that is not UTF-8.
std::string valid_utf8(std::string text) {
  for (size_t i = 0; i < text.size();) {
    const auto byte = [&](size_t k) {
      return i + k < text.size() ? static_cast<unsigned char>(text[i + k]) : 0;
    };
    const int lead = byte(0);
    const size_t length = lead < 0x80   ? 1
                          : lead < 0xc2 ? 0
                          : lead < 0xe0 ? 2
                          : lead < 0xf0 ? 3
                          : lead < 0xf5 ? 4
                                        : 0;
    const int least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    const int most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    bool is_valid = length == 1 || (length && least <= byte(1) && byte(1) <= most);
    for (size_t k = 2; k < length; ++k) is_valid &= byte(k) >> 6 == 2;
    if (!is_valid) text[i] = '?';
    i += is_valid ? length : 1;
  }
  return text;
}

// onnxruntime cuts a long message off, even within a character. Names can be long, and the cause comes last.
std::string shortened(std::string text) {
  constexpr size_t kKeptAtEachEnd = 1000;
  if (text.size() > 2 * kKeptAtEachEnd) text.replace(kKeptAtEachEnd, text.size() - 2 * kKeptAtEachEnd, "...");
  return text;
}

// Makes a status with the given copy of onnxruntime, of whatever version.
Status* refuse(const ApiBase& base, const std::string& message) {
  decltype(api.CreateStatus) create_status;
  look_up(base.GetApi(1), 0, create_status);
  return create_status(ErrorCode::kFail, message.c_str());
}

}  // namespace

Functions api;

Status* connect(const ApiBase& base) {
  const Api* table = base.GetApi(kApiVersion);
  const std::string version = base.GetVersionString();
  if (!table) return refuse(base, "onnx-segops needs onnxruntime 1.24 or later, not " + version);
  static const std::string& served = *new std::string(version);
  if (version != served) {
    return refuse(base, "this onnx-segops library already serves onnxruntime " + served +
                            " in this process: load a copy of the file for " + version);
  }
  static std::once_flag once;
  std::call_once(once, [table] {
    api.table = table;
#define SEGOPS_LOOK_UP(position, name, ...) look_up(table, position, api.name);
    SEGOPS_API_FUNCTIONS(SEGOPS_LOOK_UP)
#undef SEGOPS_LOOK_UP
  });
  return nullptr;
}

void throw_status(Status* status) {
  const Owned<Status> owner(status, api.ReleaseStatus);
  throw std::runtime_error(api.GetErrorMessage(status));
}

Failure current_failure(std::string_view label) {
  const auto labelled = [&](FailureKind kind, const char* what) {
    return Failure{kind, valid_utf8(shortened(std::string(label) + ": " + what))};
  };
  try {
    throw;
  } catch (const LabelledInvalidInput& error) {
    return {FailureKind::kInvalidInput, valid_utf8(shortened(error.what()))};
  } catch (const InvalidInput& error) {
    return labelled(FailureKind::kInvalidInput, error.what());
  } catch (const std::bad_alloc&) {
    return labelled(FailureKind::kOutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    return labelled(FailureKind::kOther, error.what());
  }
}

Status* current_exception_status(std::string_view label) noexcept {
  try {
    const auto [kind, message] = current_failure(label);
    return api.CreateStatus(
        kind == FailureKind::kInvalidInput ? ErrorCode::kInvalidArgument : ErrorCode::kFail, message.c_str());
  } catch (...) {
    return api.CreateStatus(ErrorCode::kFail, "onnx-segops: out of memory");
  }
}

}  // namespace segops::ort
