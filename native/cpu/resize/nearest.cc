#include "cpu/resize/resize.h"
#include "cpu/resize/row_gather.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Calls `f(input row, output row)` with the patch's part of each output row, in bytes.
template <class F>
void each_pair(const InterpolatePlan& plan, const Patch& patch, int64_t pixel, char* y, F&& f) {
  const Geometry& g = plan.geometry;
  patch.each_row(g, [&](int64_t row, int64_t outer, int64_t d, int64_t h) {
    f(plan.x.as<char>() + g.input_row(outer, g.depth.nearest(d), g.height.nearest(h)) * g.width.in * pixel,
      y + (row * g.width.out + patch.first_column) * pixel);
  });
}

void copy_pixels(const InterpolatePlan& plan, const Patch& patch, int64_t pixel, char* y, Writer& writer) {
  each_pair(plan, patch, pixel, y, [&](const char* from, char* to) {
    writer.seek(to);
    for (int64_t j = patch.first_column; j < patch.end_column; ++j) {
      writer.copy(from + plan.geometry.width.nearest(j) * pixel, pixel);
    }
  });
}

// Small pixels are picked as units of T. An input row is picked once, however often it repeats.
template <class T>
void pick_units(const InterpolatePlan& plan, const Patch& patch, int64_t pixel, char* y, Writer& writer) {
  const Axis& width = plan.geometry.width;
  const int64_t units = pixel / sizeof(T), count = patch.columns() * units;
  const RowGather<T> gather(count, width.in * units, [&](int64_t i) {
    return units == 1 ? width.nearest(patch.first_column + i)
                      : width.nearest(patch.first_column + i / units) * units + i % units;
  });
  std::vector<T> buffer(gather.vectors() * kLanes<T>);
  const char* latest = nullptr;
  each_pair(plan, patch, pixel, y, [&](const char* from, char* to) {
    if (from != latest) {
      const auto table = gather.view();
      const T* row = reinterpret_cast<const T*>(latest = from);
      T* picked = buffer.data();
      bool is_done = false;
      if constexpr (sizeof(T) == 4) {
        is_done = gather.is_close();
        for (int64_t v = 0, n = is_done ? gather.vectors() : 0; v < n; ++v) {
          store(picked + v * kLanes<T>, table.template get<true>(row, v));
        }
      }
      for (int64_t i = 0, n = is_done ? 0 : count; i < n; ++i) picked[i] = read<T>(row + table.picks[i]);
    }
    writer.seek(to);
    writer.copy(buffer.data(), count * sizeof(T));
  });
}

}  // namespace

void resize_nearest(Context& context, const InterpolatePlan& plan, void* output) {
  const Geometry& g = plan.geometry;
  const int64_t size = size_of(plan.x.type), pixel = g.inner * size;
  const bool streaming = should_stream(output, g.output_rows() * g.width.out * pixel);
  char* y = static_cast<char*>(output);
  for_each_patch(context, g, size, [&](const Patch& patch) {
    Writer writer(y, streaming);
    if (pixel >= 64) return copy_pixels(plan, patch, pixel, y, writer);
    if (size >= 4) return pick_units<uint32_t>(plan, patch, pixel, y, writer);
    size == 2 ? pick_units<uint16_t>(plan, patch, pixel, y, writer)
              : pick_units<uint8_t>(plan, patch, pixel, y, writer);
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
