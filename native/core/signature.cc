#include "core/signature.h"

#include "core/error.h"

namespace segops {
namespace {

std::string list_types(TypeSet types) {
  std::vector<std::string> names;
  for (; types; types &= types - 1) names.push_back(name_of(only_type(types)));
  return one_of(names);
}

std::string list_ranks(const InputSpec& spec) {
  const std::string least = std::to_string(spec.least_rank);
  if (spec.most_rank == kAnyRank) return least + " or more";
  return spec.most_rank == spec.least_rank ? least : least + " to " + std::to_string(spec.most_rank);
}

}  // namespace

std::string Signature::input_name(size_t position) const {
  const InputSpec& spec = input(position);
  return spec.name + (spec.variadic ? "[" + std::to_string(position + 1 - input_count) + "]" : "");
}

void Signature::check(const std::vector<Tensor>& given) const {
  for (size_t i = 0; i < given.size(); ++i) {
    const InputSpec& spec = input(i);
    const Tensor& tensor = given[i];
    if (!tensor) {
      if (!spec.optional) fail({"input ", input_name(i), " is missing"});
      continue;
    }
    if (tensor.rank() < spec.least_rank || tensor.rank() > spec.most_rank) {
      fail({input_name(i), " has shape ", tensor.shape, ", expected rank ", list_ranks(spec)});
    }
    const Tensor& leader = spec.like < 0 ? tensor : given[spec.like];
    if (leader && tensor.type != leader.type) {
      fail({input_name(i), " has type ", tensor.type, ", expected ", leader.type, " (the type of ",
            input_name(spec.like), ")"});
    }
    if (!contains(spec.types, tensor.type)) {
      fail({input_name(i), " has type ", tensor.type, ", expected ", list_types(spec.types)});
    }
  }
}

}  // namespace segops
