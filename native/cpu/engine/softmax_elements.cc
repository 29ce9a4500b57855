// The softmax of single elements by an unsorted index, through tables in place of grouping.
#include <algorithm>
#include <functional>

#include "core/reducers.h"
#include "cpu/engine/softmax.h"
#include "cpu/engine/tables.h"
#include "cpu/exp.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Combines the values of each id as `Total`s, and gives `result[id] = finish(total)`.
template <class Reducer, class Total, class A, class I, class Value, class Finish>
void reduce_by_id(Context& context, const I* ids, const Value* values, int64_t size, int64_t count, A* result,
                  Finish finish) {
  const int64_t parts = table_count(size, count);
  Total* const tables = context.scratch<Total>(parts * count);
  context.parallel(parts, [=](int64_t part) {
    Total* const table = tables + part * count;
    std::fill_n(table, count, Reducer::template start<Total>());
    each_place(table, count, ids, values, part_start(size, parts, part), part_start(size, parts, part + 1),
               [=](int64_t i, int64_t id) SEGOPS_INLINE_LAMBDA {
                 table[id] = Reducer::template combine<Total>(table[id], load_one(values + i));
               });
  });
  context.parallel_ranges(count, sizeof(Total) * parts, [=](int64_t first, int64_t last) {
    for (int64_t id = first; id < last; ++id) {
      Total total = tables[id];
      for (int64_t part = 1; part < parts; ++part) total = Reducer::combine(total, tables[part * count + id]);
      result[id] = finish(total);
    }
  });
}

// Gives `to[i] = finish(each(values[i], table[ids[i]]))`, where `finish` takes vectors. `to` may be `values`.
template <class A, class I, class Value, class Out, class Each, class Finish>
void map_by_id(Context& context, const A* table, int64_t count, const I* ids, const Value* values,
               int64_t size, Out* to, Each each, Finish finish) {
  constexpr int64_t kBlock = 1024;
  context.parallel_ranges(size, 16, [=](int64_t first, int64_t last) {
    A block[kBlock] = {};
    for (int64_t begin = first; begin < last; begin += kBlock) {
      const int64_t length = lesser(kBlock, last - begin);
      each_place(table, count, ids + begin, values + begin, 0, length,
                 [=, &block](int64_t i, int64_t id)
                     SEGOPS_INLINE_LAMBDA { block[i] = each(load_one(values + begin + i), table[id]); });
      int64_t i = 0;
      for (; i + kLanes<A> <= length; i += kLanes<A>) store(to + begin + i, finish(load(block + i)));
      if (i < length) store_first(to + begin + i, finish(load(block + i)), length - i);
    }
  });
}

template <class T, class I>
void softmax_by_id(Context& context, const T* data, const I* ids, int64_t size, int64_t count, T* output) {
  using A = Acc<T>;
  A* const table = context.scratch<A>(count);
  A* powers;
  if constexpr (std::is_same_v<T, A>) {
    powers = output;
  } else {
    powers = context.scratch<A>(size);
  }
  const auto same = [](auto value) { return value; };
  reduce_by_id<Peak, A>(context, ids, data, size, count, table, same);
  map_by_id(context, table, count, ids, data, size, powers, std::minus<A>(),
            [](Vec<A> shifted) { return exp_nonpositive<A>(shifted); });
  reduce_by_id<Sum, double>(context, ids, powers, size, count, table,
                            [](double sum) { return 1 / static_cast<A>(sum); });
  map_by_id(context, table, count, ids, powers, size, output, std::multiplies<A>(), same);
}

}  // namespace

void softmax_elements(Context& context, const Tensor& data, const Ids& ids, void* output) {
  with_float_type(data.type, [&](auto element) {
    using T = decltype(element);
    with_pointer(ids.values, [&](const auto* typed) {
      softmax_by_id(context, data.as<T>(), typed, ids.size, ids.most + 1, static_cast<T*>(output));
    });
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
