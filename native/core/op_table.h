// Generated from onnx_segops/schemas by tools/generate.py. Do not edit.
// clang-format off
#pragma once

#include "core/signature.h"

namespace segops {

inline constexpr char kDomain[] = "ai.segops";
inline constexpr int kDomainVersion = 1;
inline constexpr size_t kMostInputs = 7;
inline constexpr char kOpTableHash[] = "fe2b21cef6ec5f45";

enum class Reduction { kSum, kMean, kMax, kMin, kProd };
inline constexpr const char* kReductionNames[] = {"sum", "mean", "max", "min", "prod"};
enum class Encoding { kLengths, kOffsets, kStarts };
inline constexpr const char* kEncodingNames[] = {"lengths", "offsets", "starts"};
enum class Mode { kNearest, kLinear, kBilinear, kBicubic, kTrilinear, kArea };
inline constexpr const char* kModeNames[] = {"nearest", "linear", "bilinear", "bicubic", "trilinear", "area"};
enum class DataFormat { kNcw, kNwc, kNchw, kNhwc, kNcdhw, kNdhwc };
inline constexpr const char* kDataFormatNames[] = {"NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"};
enum class OnOverflow { kTruncate, kError };
inline constexpr const char* kOnOverflowNames[] = {"truncate", "error"};

struct EmbeddingBag {
  enum : size_t { kTable, kIndices, kSegments, kWeights, kEmptyValue };
  static constexpr InputSpec kInputs[] = {
      {"table", 0x10c02, 0, false, 1, kAnyRank, true, false},
      {"indices", 0xc0, 1, false, 1, 2, false, false},
      {"segments", 0xc0, 2, true, 1, 1, false, false},
      {"weights", 0x10c02, 0, true, 1, 2, true, false},
      {"empty_value", 0x10c02, 0, true, 0, 0, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"bags", 0x10c02, 0, false, false},
  };
  static constexpr Signature kSignature{"EmbeddingBag", kInputs, 5, kOutputs, 1};
  Reduction reduction = Reduction::kSum;
  Encoding encoding = Encoding::kLengths;
  bool wrap_negative = false;
  std::optional<int64_t> padding_idx;
  template <class Reader>
  void read(Reader& reader) {
    reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd});
    reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts});
    reader.flag("wrap_negative", wrap_negative);
    reader.integer("padding_idx", padding_idx, INT64_MIN, INT64_MAX);
  }
};

struct Fetch {
  enum : size_t { kX };
  static constexpr InputSpec kInputs[] = {
      {"X", 0x13efe, 0, false, 0, kAnyRank, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"Y", 0x13efe, 0, false, false},
  };
  static constexpr Signature kSignature{"Fetch", kInputs, 1, kOutputs, 1};
  int64_t col = 0;
  std::optional<int64_t> data_type;
  std::optional<std::vector<int64_t>> dims;
  template <class Reader>
  void read(Reader& reader) {
    reader.integer("col", col, 0, 65535);
    reader.integer("data_type", data_type, INT64_MIN, INT64_MAX);
    reader.integers("dims", dims, -1, INT64_MAX);
  }
};

struct GatherScatterReduce {
  enum : size_t { kData, kSource, kIndex, kNumSegments, kInitial, kWeights, kEmptyValue };
  static constexpr InputSpec kInputs[] = {
      {"data", 0x10cc2, 0, false, 1, kAnyRank, true, false},
      {"source", 0xc0, 1, false, 1, 1, false, false},
      {"index", 0xc0, 2, false, 1, 1, false, false},
      {"num_segments", 0x80, 3, true, 0, 0, false, true},
      {"initial", 0x10cc2, 0, true, 1, kAnyRank, true, false},
      {"weights", 0x10cc2, 0, true, 1, kAnyRank, true, false},
      {"empty_value", 0x10cc2, 0, true, 0, 0, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"reduced", 0x10cc2, 0, false, false},
  };
  static constexpr Signature kSignature{"GatherScatterReduce", kInputs, 7, kOutputs, 1};
  Reduction reduction = Reduction::kSum;
  bool wrap_negative = false;
  bool include_initial = true;
  template <class Reader>
  void read(Reader& reader) {
    reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd});
    reader.flag("wrap_negative", wrap_negative);
    reader.flag("include_initial", include_initial);
  }
};

struct Interpolate {
  enum : size_t { kX, kScale, kSize };
  static constexpr InputSpec kInputs[] = {
      {"X", 0x13efe, 0, false, 3, 5, true, false},
      {"scale", 0x2, 1, true, 0, 1, false, true},
      {"size", 0x80, 2, true, 1, 1, false, true},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"Y", 0x13efe, 0, false, false},
  };
  static constexpr Signature kSignature{"Interpolate", kInputs, 3, kOutputs, 1};
  Mode mode = Mode::kNearest;
  bool align_corners = false;
  bool align_mode = false;
  std::optional<DataFormat> data_format;
  template <class Reader>
  void read(Reader& reader) {
    reader.template choice<Mode>("mode", mode, kModeNames, {Mode::kNearest, Mode::kLinear, Mode::kBilinear, Mode::kBicubic, Mode::kTrilinear, Mode::kArea});
    reader.flag("align_corners", align_corners);
    reader.flag("align_mode", align_mode);
    reader.template choice<DataFormat>("data_format", data_format, kDataFormatNames, {DataFormat::kNcw, DataFormat::kNwc, DataFormat::kNchw, DataFormat::kNhwc, DataFormat::kNcdhw, DataFormat::kNdhwc});
  }
};

struct MergeSelectedRows {
  enum : size_t { kRows, kValues };
  static constexpr InputSpec kInputs[] = {
      {"rows", 0xc0, 0, false, 1, 1, false, false},
      {"values", 0x10cc2, 1, false, 1, kAnyRank, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"merged_rows", 0xc0, 0, false, false},
      {"merged_values", 0x10cc2, 1, false, false},
  };
  static constexpr Signature kSignature{"MergeSelectedRows", kInputs, 2, kOutputs, 2};
  int64_t height = -1;
  template <class Reader>
  void read(Reader& reader) {
    reader.integer("height", height, -1, INT64_MAX);
  }
};

struct PackSegments {
  enum : size_t { kSegments, kData, kPadValue };
  static constexpr InputSpec kInputs[] = {
      {"segments", 0xc0, 0, false, 1, 1, false, false},
      {"data", 0x13efe, 1, false, 1, kAnyRank, true, false},
      {"pad_value", 0x13efe, 1, true, 0, 0, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"packed", 0x13efe, 1, false, false},
      {"presence_mask", 0x200, -1, true, false},
  };
  static constexpr Signature kSignature{"PackSegments", kInputs, 3, kOutputs, 2};
  int64_t max_length = -1;
  bool pad_minf = false;
  OnOverflow on_overflow = OnOverflow::kTruncate;
  Encoding encoding = Encoding::kLengths;
  template <class Reader>
  void read(Reader& reader) {
    reader.integer("max_length", max_length, -1, INT64_MAX);
    reader.flag("pad_minf", pad_minf);
    reader.template choice<OnOverflow>("on_overflow", on_overflow, kOnOverflowNames, {OnOverflow::kTruncate, OnOverflow::kError});
    reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts});
  }
};

struct ScatterReduce {
  enum : size_t { kData, kIndex, kNumSegments, kInitial, kEmptyValue };
  static constexpr InputSpec kInputs[] = {
      {"data", 0x10cc2, 0, false, 1, kAnyRank, true, false},
      {"index", 0xc0, 1, false, 1, 1, false, false},
      {"num_segments", 0x80, 2, true, 0, 0, false, true},
      {"initial", 0x10cc2, 0, true, 1, kAnyRank, true, false},
      {"empty_value", 0x10cc2, 0, true, 0, 0, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"reduced", 0x10cc2, 0, false, false},
  };
  static constexpr Signature kSignature{"ScatterReduce", kInputs, 5, kOutputs, 1};
  Reduction reduction = Reduction::kSum;
  bool wrap_negative = false;
  bool include_initial = true;
  template <class Reader>
  void read(Reader& reader) {
    reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd});
    reader.flag("wrap_negative", wrap_negative);
    reader.flag("include_initial", include_initial);
  }
};

struct ScatterSoftmax {
  enum : size_t { kData, kIndex, kNumSegments };
  static constexpr InputSpec kInputs[] = {
      {"data", 0x10c02, 0, false, 1, kAnyRank, true, false},
      {"index", 0xc0, 1, false, 1, 1, false, false},
      {"num_segments", 0x80, 2, true, 0, 0, false, true},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"softmax", 0x10c02, 0, false, false},
  };
  static constexpr Signature kSignature{"ScatterSoftmax", kInputs, 3, kOutputs, 1};
  bool wrap_negative = false;
  template <class Reader>
  void read(Reader& reader) {
    reader.flag("wrap_negative", wrap_negative);
  }
};

struct SegmentIds {
  enum : size_t { kSegments };
  static constexpr InputSpec kInputs[] = {
      {"segments", 0xc0, 0, false, 1, 1, false, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"ids", 0x80, -1, false, false},
  };
  static constexpr Signature kSignature{"SegmentIds", kInputs, 1, kOutputs, 1};
  Encoding encoding = Encoding::kLengths;
  template <class Reader>
  void read(Reader& reader) {
    reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets});
  }
};

struct SegmentReduce {
  enum : size_t { kData, kSegments, kEmptyValue };
  static constexpr InputSpec kInputs[] = {
      {"data", 0x10cc2, 0, false, 1, kAnyRank, true, false},
      {"segments", 0xc0, 1, false, 1, 1, false, false},
      {"empty_value", 0x10cc2, 0, true, 0, 0, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"reduced", 0x10cc2, 0, false, false},
  };
  static constexpr Signature kSignature{"SegmentReduce", kInputs, 3, kOutputs, 1};
  Reduction reduction = Reduction::kSum;
  Encoding encoding = Encoding::kLengths;
  template <class Reader>
  void read(Reader& reader) {
    reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd});
    reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts});
  }
};

struct SegmentSoftmax {
  enum : size_t { kData, kSegments };
  static constexpr InputSpec kInputs[] = {
      {"data", 0x10c02, 0, false, 1, kAnyRank, true, false},
      {"segments", 0xc0, 1, false, 1, 1, false, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"softmax", 0x10c02, 0, false, false},
  };
  static constexpr Signature kSignature{"SegmentSoftmax", kInputs, 2, kOutputs, 1};
  Encoding encoding = Encoding::kLengths;
  template <class Reader>
  void read(Reader& reader) {
    reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts});
  }
};

struct SplitByRef {
  enum : size_t { kX };
  static constexpr InputSpec kInputs[] = {
      {"X", 0x13efe, 0, false, 1, kAnyRank, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"parts", 0x13efe, 0, false, true},
  };
  static constexpr Signature kSignature{"SplitByRef", kInputs, 1, kOutputs, 1};
  int64_t num = 0;
  std::optional<std::vector<int64_t>> sections;
  template <class Reader>
  void read(Reader& reader) {
    reader.integer("num", num, 0, INT64_MAX);
    reader.integers("sections", sections, INT64_MIN, INT64_MAX);
  }
};

struct UnpackSegments {
  enum : size_t { kSegments, kPacked };
  static constexpr InputSpec kInputs[] = {
      {"segments", 0xc0, 0, false, 1, 1, false, false},
      {"packed", 0x13efe, 1, false, 2, kAnyRank, true, false},
  };
  static constexpr OutputSpec kOutputs[] = {
      {"data", 0x13efe, 1, false, false},
  };
  static constexpr Signature kSignature{"UnpackSegments", kInputs, 2, kOutputs, 1};
  int64_t max_length = -1;
  Encoding encoding = Encoding::kLengths;
  template <class Reader>
  void read(Reader& reader) {
    reader.integer("max_length", max_length, -1, INT64_MAX);
    reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets});
  }
};

#define SEGOPS_FOR_EACH_OP(X) \
  X(EmbeddingBag) \
  X(Fetch) \
  X(GatherScatterReduce) \
  X(Interpolate) \
  X(MergeSelectedRows) \
  X(PackSegments) \
  X(ScatterReduce) \
  X(ScatterSoftmax) \
  X(SegmentIds) \
  X(SegmentReduce) \
  X(SegmentSoftmax) \
  X(SplitByRef) \
  X(UnpackSegments)

}  // namespace segops
