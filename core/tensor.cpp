#include "core/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "core/error.h"
#include "core/utf8.h"

namespace farsync {
namespace {

void validate_name(std::string_view name) {
  if (name.size() > kMaxNameBytes) {
    refuse("a tensor's name has {} bytes, and the limit is {}", name.size(), kMaxNameBytes);
  }
  if (!is_utf8(name)) refuse("the tensor name {:?} is not UTF-8", name);
}

using ByName = std::map<std::pair<std::string_view, std::string_view>, const TensorSpec*>;

ByName by_name(std::span<const TensorSpec> tensors) {
  ByName result;
  for (const TensorSpec& tensor : tensors) result[{tensor.part, tensor.name}] = &tensor;
  return result;
}

}  // namespace

std::size_t size_of(DType type) {
  constexpr std::size_t kSizes[] = {4, 2, 2, 8, 8, 4, 2, 1, 1, 1};
  return kSizes[static_cast<int>(type)];
}

std::string_view name_of(DType type) {
  constexpr std::string_view kNames[] = {"fp32",  "bf16",  "fp16", "fp64",  "int64",
                                         "int32", "int16", "int8", "uint8", "bool"};
  return kNames[static_cast<int>(type)];
}

std::string_view name_of(Kind kind) {
  constexpr std::string_view kNames[] = {"trained", "averaged", "a buffer", "frozen", "local"};
  return kNames[static_cast<int>(kind)];
}

std::string to_hex(Digest digest) { return fmt::format("{:016x}", digest); }

std::int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

std::string TensorSpec::label() const { return part.empty() ? name : part + ":" + name; }

bool canonically_before(const TensorSpec& a, const TensorSpec& b) {
  return std::tie(a.kind, a.part, a.name) < std::tie(b.kind, b.part, b.name);
}

void validate(const TensorSpec& tensor) {
  validate_name(tensor.part);
  validate_name(tensor.name);
  for (const std::string& alias : tensor.aliases) validate_name(alias);
  if (tensor.name.empty()) refuse("a tensor has no name");
  if (tensor.shape.size() > kMaxDimensions) {
    refuse("`{}` has {} dimensions, and the limit is {}", tensor.label(), tensor.shape.size(),
           kMaxDimensions);
  }
  if (is_synchronised(tensor.kind) && tensor.stored_as != DType::f32) {
    refuse("`{}` is to be stored as {}, and the anchor is fp32", tensor.label(),
           name_of(tensor.stored_as));
  }
  std::int64_t count = 1;
  for (const std::int64_t size : tensor.shape) {
    if (size < 0) refuse("`{}` has a negative size in its shape {}", tensor.label(), tensor.shape);
    if (size > kMaxValues / count) {
      refuse("`{}` has the shape {}, past the limit of 2^40 values", tensor.label(), tensor.shape);
    }
    count *= std::max<std::int64_t>(size, 1);
  }
}

void validate(std::span<const TensorSpec> tensors) {
  if (tensors.size() > kMaxTensors) {
    refuse("the model has {} tensors, and the limit is {}", tensors.size(), kMaxTensors);
  }
  std::size_t aliases = 0;
  for (const TensorSpec& tensor : tensors) aliases += tensor.aliases.size();
  if (aliases > kMaxTensors) {
    refuse("the model's tensors have {} aliases, and the limit is {}", aliases, kMaxTensors);
  }
  std::set<std::pair<std::string_view, std::string_view>> names;
  std::int64_t values = 0;
  for (const TensorSpec& tensor : tensors) {
    validate(tensor);
    const auto claim = [&](const std::string& name) {
      if (!names.emplace(tensor.part, name).second) refuse("two tensors are named `{}`", name);
    };
    claim(tensor.name);
    std::ranges::for_each(tensor.aliases, claim);
    values += count_of(tensor.shape);
  }
  if (values > kMaxValues) refuse("the model has {} values, and the limit is 2^40", values);
}

std::optional<std::string> first_difference(std::span<const TensorSpec> theirs,
                                            std::string_view their_name,
                                            std::span<const TensorSpec> ours,
                                            std::string_view our_name) {
  const ByName their_tensors = by_name(theirs), our_tensors = by_name(ours);
  const std::string counts = fmt::format("{} has {} tensors and {} has {}", their_name,
                                         theirs.size(), our_name, ours.size());
  for (const auto& [name, expected] : our_tensors) {
    const auto found = their_tensors.find(name);
    if (found == their_tensors.end()) {
      return fmt::format("{}: `{}` is missing", counts, expected->label());
    }
    const TensorSpec &a = *found->second, &b = *expected;
    const auto contrast = [&](std::string_view verb, const auto& their, const auto& our) {
      return fmt::format("`{}` {} {} in {} and {} in {}", a.label(), verb, their, their_name, our,
                         our_name);
    };
    if (a.shape != b.shape) return contrast("has the shape", a.shape, b.shape);
    if (a.kind != b.kind) return contrast("is", name_of(a.kind), name_of(b.kind));
    if (a.aliases != b.aliases) return contrast("is tied to", a.aliases, b.aliases);
    if (a.stored_as != b.stored_as) {
      return contrast("is", name_of(a.stored_as), name_of(b.stored_as));
    }
    if (a.digest != b.digest) {
      return fmt::format("the frozen tensor `{}` has other values in {} than in {}", a.label(),
                         their_name, our_name);
    }
  }
  for (const auto& [name, extra] : their_tensors) {
    if (!our_tensors.contains(name))
      return fmt::format("{}: `{}` is extra", counts, extra->label());
  }
  return std::nullopt;
}

}  // namespace farsync
