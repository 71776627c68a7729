#include "core/tensor.h"

#include "tests/support/checks.h"

namespace farsync {
namespace {

using Model = std::vector<TensorSpec>;

TEST_CASE("a difference between models names the first tensor that differs") {
  const TensorSpec w{"w", {2, 3}}, base{"base", {4}, Kind::frozen, "", {}, DType::bf16, 7};
  const auto changed = [](TensorSpec tensor, auto member, auto value) {
    tensor.*member = value;
    return tensor;
  };
  const struct {
    Model theirs;
    std::string expected;
  } cases[] = {
      {{base, w}, "none"},
      {{base}, "region eu has 1 tensors and the run has 2: `w` is missing"},
      {{w, base, {"z", {}, Kind::averaged, "ema"}},
       "region eu has 3 tensors and the run has 2: `ema:z` is extra"},
      {{base, {"w", {3, 2}}}, "`w` has the shape [3, 2] in region eu and [2, 3] in the run"},
      {{base, {"w", {2, 3}, Kind::frozen}}, "`w` is frozen in region eu and trained in the run"},
      {{base, {"w", {2, 3}, Kind::trained, "", {"head"}}},
       R"(`w` is tied to ["head"] in region eu and [] in the run)"},
      {{w, changed(base, &TensorSpec::stored_as, DType::f16)},
       "`base` is fp16 in region eu and bf16 in the run"},
      {{w, changed(base, &TensorSpec::digest, 8)},
       "the frozen tensor `base` has other values in region eu than in the run"},
  };
  for (const auto& each : cases) {
    CHECK(first_difference(each.theirs, "region eu", Model{w, base}, "the run").value_or("none") ==
          each.expected);
  }
}

TEST_CASE("a malformed model is refused") {
  const std::int64_t large = std::int64_t{1} << 40;
  const struct {
    Model model;
    std::string expected;
  } cases[] = {
      {{{"", {1}}}, "no name"},
      {{{"w", {1}}, {"w", {2}}}, "two tensors are named `w`"},
      {{{"w", {1}}, {"v", {1}, Kind::trained, "", {"w"}}}, "two tensors are named `w`"},
      {{{"w", {-1}}}, "negative size"},
      {{{"w", {large, 0, large}}}, "past the limit"},
      {{{"w", {large}}, {"v", {1}}}, "the limit is 2^40"},
      {{{"w", Shape(17, 1)}}, "17 dimensions"},
      {{{std::string(2000, 'w'), {1}}}, "2000 bytes"},
      {{{"\xff", {1}}}, "not UTF-8"},
      {Model(kMaxTensors + 1), "100001 tensors"},
  };
  for (const auto& each : cases) CHECK_ERROR(validate(each.model), each.expected);
}

}  // namespace
}  // namespace farsync
