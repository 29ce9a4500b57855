// A number and a row in one integer, which orders by the number and then by the row.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

template <class A>
using KeyBits = std::conditional_t<sizeof(A) == 4, uint32_t, uint64_t>;
template <class A>
using Key = std::conditional_t<sizeof(A) == 4, uint64_t, unsigned __int128>;

// The bits of squares ascend as they are.
template <class A>
SEGOPS_INLINE Key<A> key_of(A square, uint32_t row) {
  return Key<A>{bit_cast<KeyBits<A>>(square)} << 32 | row;
}

template <class A>
SEGOPS_INLINE A square_of(Key<A> key) {
  return bit_cast<A>(static_cast<KeyBits<A>>(key >> 32));
}

// As std::nth_element, for distinct keys, and several times faster: it partitions without branches.
template <class K>
void select(K* begin, K* nth, K* end) {
  for (int tries = 48; end - begin > 2; --tries) {
    if (tries == 0) {  // The pivots have been bad.
      std::make_heap(begin, end);
      return std::sort_heap(begin, end);
    }
    const int64_t quarter = (end - begin) / 4;
    K *a = begin + quarter, *b = begin + (end - begin) / 2, *c = end - 1 - quarter;
    K* const median = (*a < *b) == (*b < *c) ? b : (*a < *b) == (*a < *c) ? c : a;
    const K pivot = *median;
    *median = end[-1];
    K* split = begin;
    for (K* next = begin; next < end - 1; ++next) {
      const K key = *next;
      *next = *split;
      *split = key;
      split += key < pivot;
    }
    end[-1] = *split;
    *split = pivot;
    if (split == nth) return;
    split < nth ? begin = split + 1 : end = split;
  }
  if (end - begin == 2 && begin[1] < begin[0]) std::swap(begin[0], begin[1]);
}

// Keeps the least of the keys that it is offered.
template <class A>
class LeastKeys {
 public:
  // At least `count` keys below `bound` will be offered.
  void start(int64_t count, Key<A> bound) {
    count_ = count, held_ = 0, bound_ = bound;
    const int64_t room = is_sorted() ? ceil_div<int64_t>(count, kWidth) * kWidth : 2 * count;
    if (static_cast<int64_t>(keys_.size()) < room) keys_.resize(room);
    if (is_sorted()) std::fill_n(keys_.data(), room, bound);
  }

  // No key from this on is among the least.
  Key<A> bound() const { return bound_; }

  SEGOPS_INLINE void offer(Key<A> key) {
    Key<A>* const keys = keys_.data();
    if (!is_sorted()) {
      if (key >= bound_) return;
      keys[held_++] = key;
      if (held_ == 2 * count_) trim();
      return;
    }
    const int64_t count = count_;
    if constexpr (kWidth > 1) {
      // Each place takes the middle one of the key, its own, and the one before it.
      using V = Vec<int64_t>;
      const V lanes = lane_numbers<int64_t>(), offered = splat<V>(static_cast<int64_t>(key));
      V earlier{};
      for (int64_t i = 0; i < count; i += kWidth) {
        const V own = read<V>(keys + i), turned = permute(own, (lanes - 1) & (kWidth - 1));
        const V before = lanes == 0 ? earlier : turned, lower = own < offered ? own : offered;
        write(keys + i, before > lower ? before : lower);
        earlier = turned;
      }
    } else if (key < bound_) {
      int64_t place = count - 1;
      for (; place > 0 && key < keys[place - 1]; --place) keys[place] = keys[place - 1];
      keys[place] = key;
    }
    bound_ = keys[count - 1];
  }

  // Writes their rows, in order.
  void finish(int64_t* rows) {
    if (!is_sorted()) {
      trim();
      std::sort(keys_.data(), keys_.data() + count_);
    }
    for (int64_t i = 0; i < count_; ++i) rows[i] = static_cast<uint32_t>(keys_[i]);
  }

 private:
  static constexpr int kWidth = sizeof(A) == 4 && kVectorBytes > 16 ? kLanes<int64_t> : 1;

  // A few keys are kept in order. More are collected, and trimmed whenever there are twice too many.
  bool is_sorted() const { return count_ <= 32 * kWidth; }

  void trim() {
    select(keys_.data(), keys_.data() + count_ - 1, keys_.data() + held_);
    held_ = count_, bound_ = keys_[count_ - 1];
  }

  std::vector<Key<A>> keys_;
  int64_t count_ = 0, held_ = 0;
  Key<A> bound_ = 0;
};

}  // namespace segops::cpu::SEGOPS_ISA
