#include "kernels/checking.h"
#include "kernels/packs.h"
#include "kernels/padding.h"

namespace segops::cuda {
namespace {

// Several loads are issued before the first store, which it takes to keep memory busy.
constexpr int kUnitsPerThread = 4;

// Sizes are in units, the widest access that the rows allow, whatever their elements.
struct Slots {
  Runs runs;
  int64_t row, slot, total;
};

template <class U>
SEGOPS_DEVICE U repeated(Padding padding) {
  uint64_t bits = padding.bits;
  if (padding.value) {
    bits = padding.bytes == 1   ? *static_cast<const uint8_t*>(padding.value)
           : padding.bytes == 2 ? *static_cast<const uint16_t*>(padding.value)
           : padding.bytes == 4 ? *static_cast<const uint32_t*>(padding.value)
                                : *static_cast<const uint64_t*>(padding.value);
  }
  for (int filled = 8 * padding.bytes; filled < 64; filled *= 2) bits |= bits << filled;
  if constexpr (sizeof(U) == 16) {
    return {{bits, bits}};
  } else {
    return static_cast<U>(bits);
  }
}

// Threads go over the padded batch, where a position gives its segment without a search. When unpadding, the
// padding costs them no memory traffic.
template <class U, bool kPads>
SEGOPS_KERNEL_OF(4)
slots_kernel(Checker checker, Slots slots, const U* from, U* to, Padding padding) {
  if (run_checks(checker)) return;
  const int64_t warp = int64_t{blockIdx.x - checker.blocks()} * (kBlock / kWarp) + threadIdx.x / kWarp;
  const int64_t first = warp * kWarp * kUnitsPerThread + threadIdx.x % kWarp;
  int64_t ragged[kUnitsPerThread], slot_end = 0, filled_end = 0, shift = 0;
  SEGOPS_UNROLLED for (int k = 0; k < kUnitsPerThread; ++k) {
    const int64_t at = first + k * kWarp;
    if (at >= slot_end && at < slots.total) {
      const int64_t segment = at / slots.slot, begin = slots.runs[segment] * slots.row;
      slot_end = (segment + 1) * slots.slot;
      shift = begin - segment * slots.slot;
      filled_end = lesser(slots.runs[segment + 1] * slots.row - shift, slot_end);
    }
    ragged[k] = at < filled_end ? at + shift : -1;
  }
  U units[kUnitsPerThread];
  const U pad_unit = kPads ? repeated<U>(padding) : U{};
  SEGOPS_UNROLLED for (int k = 0; k < kUnitsPerThread; ++k) {
    units[k] = pad_unit;
    if (ragged[k] >= 0) units[k] = from[kPads ? ragged[k] : first + k * kWarp];
  }
  SEGOPS_UNROLLED for (int k = 0; k < kUnitsPerThread; ++k) {
    if (kPads ? first + k * kWarp < slots.total : ragged[k] >= 0)
      to[kPads ? first + k * kWarp : ragged[k]] = units[k];
  }
}

template <bool kPads>
void move_slots(Context& context, const PaddedBatch& batch, const void* from, void* to, Padding padding) {
  if (batch.runs.count == 0 || batch.length == 0 || batch.row_bytes == 0) return;
  const auto in_units_of = [&](auto unit) {
    using U = decltype(unit);
    const int64_t row = batch.row_bytes / static_cast<int64_t>(sizeof(U));
    const Slots slots{batch.runs, row, batch.length * row, batch.runs.count * batch.length * row};
    const Checker checker = context.take_checker();
    launch_blocks(context.stream, slots_kernel<U, kPads>,
                  checker.blocks() + blocks_for(ceil_div<int64_t>(slots.total, kUnitsPerThread)), checker,
                  slots, static_cast<const U*>(from), static_cast<U*>(to), padding);
  };
  const uintptr_t bits =
      batch.row_bytes | reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  bits % 16 ? with_unsigned_of_size(static_cast<int64_t>(bits & -bits), in_units_of)
            : in_units_of(Pack<uint64_t, 2>{});
}

}  // namespace

void pad(Context& context, const PaddedBatch& batch, const void* rows, Padding padding, void* padded) {
  move_slots<true>(context, batch, rows, padded, padding);
}

void unpad(Context& context, const PaddedBatch& batch, const void* padded, void* rows) {
  move_slots<false>(context, batch, padded, rows, {});
}

}  // namespace segops::cuda
