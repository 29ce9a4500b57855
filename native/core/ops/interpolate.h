// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/mode.h"
#include "core/choices/data_format.h"
namespace segops {
struct Interpolate {
  enum : size_t { kX, kScale, kSize };
  static constexpr InputSpec kInputs[] = {{"X", 0x13efe, 0, false, false, 3, 5, true, false}, {"scale", 0x2, 1, true, false, 0, 1, false, true}, {"size", 0x80, 2, true, false, 1, 1, false, true}};
  static constexpr OutputSpec kOutputs[] = {{"Y", 0x13efe, 0, false, false}};
  static constexpr Signature kSignature{"Interpolate", 1, kInputs, 3, kOutputs, 1};
  Mode mode = Mode::kNearest;
  bool align_corners = false;
  bool align_mode = false;
  std::optional<DataFormat> data_format;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Mode>("mode", mode, kModeNames, {Mode::kNearest, Mode::kLinear, Mode::kBilinear, Mode::kBicubic, Mode::kTrilinear, Mode::kArea}); reader.flag("align_corners", align_corners); reader.flag("align_mode", align_mode); reader.template choice<DataFormat>("data_format", data_format, kDataFormatNames, {DataFormat::kNcw, DataFormat::kNwc, DataFormat::kNchw, DataFormat::kNhwc, DataFormat::kNcdhw, DataFormat::kNdhwc}); }
};
}
