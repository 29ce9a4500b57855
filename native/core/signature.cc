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

void Signature::check(const Tensor* given) const {
  for (size_t i = 0; i < input_count; ++i) {
    const InputSpec& spec = inputs[i];
    const Tensor& tensor = given[i];
    if (!tensor) {
      if (!spec.optional) fail({"input ", spec.name, " is missing"});
      continue;
    }
    if (tensor.rank() < spec.least_rank || tensor.rank() > spec.most_rank) {
      fail({spec.name, " has shape ", tensor.shape, ", expected rank ", list_ranks(spec)});
    }
    const Tensor& leader = given[spec.like];
    if (leader && tensor.type != leader.type) {
      fail({spec.name, " has type ", tensor.type, ", expected ", leader.type, " (the type of ",
            inputs[spec.like].name, ")"});
    }
    if (!contains(spec.types, tensor.type)) {
      fail({spec.name, " has type ", tensor.type, ", expected ", list_types(spec.types)});
    }
  }
}

}  // namespace segops
