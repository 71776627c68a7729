// How a run describes a model: what every region must agree on about each tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace farsync {

// The numbers of both enumerations are stored, sent and part of the C API, so they never change.
enum class DType : std::uint8_t { f32, bf16, f16, f64, i64, i32, i16, i8, u8, boolean };

enum class Kind : std::uint8_t {
  trained,   // Follows the outer optimizer.
  averaged,  // Follows the regions' mean, like an EMA copy.
  buffer,    // The same, but never quantised.
  frozen,    // In no round. Compared on joining, and stored once for export.
  local,     // In no round, and not compared. The first region's is stored once for export.
};

std::size_t size_of(DType type);
std::string_view name_of(DType type);
std::string_view name_of(Kind kind);

constexpr bool is_synchronised(Kind kind) { return kind < Kind::frozen; }

// A sum of position-keyed hashes, so the digests of parts add up to that of the whole.
using Digest = std::uint64_t;
std::string to_hex(Digest digest);

using Shape = std::vector<std::int64_t>;
std::int64_t count_of(const Shape& shape);

inline constexpr std::size_t kMaxTensors = 100'000;
inline constexpr std::size_t kMaxNameBytes = 1024;
inline constexpr std::size_t kMaxDimensions = 16;
inline constexpr std::int64_t kMaxValues = std::int64_t{1} << 40;  // In a whole model.

struct TensorSpec {
  std::string name;
  Shape shape;  // Of the whole tensor, however it is sharded.
  Kind kind = Kind::trained;
  std::string part;                  // Empty for the model itself; else what `export --part` names.
  std::vector<std::string> aliases;  // Its other names, if it is tied.
  DType stored_as = DType::f32;      // The anchor is f32; unsynchronised tensors keep their type.
  Digest digest = 0;                 // Of a frozen tensor's bytes.

  // The name for messages: "head.bias", or "ema:head.bias".
  std::string label() const;

  bool operator==(const TensorSpec&) const = default;
};

// The order of tensors in a layout.
bool canonically_before(const TensorSpec& a, const TensorSpec& b);

// Refuses a tensor or a model that is malformed or past a limit.
void validate(const TensorSpec& tensor);
void validate(std::span<const TensorSpec> tensors);

// Says how one model differs from another, naming the first tensor that does: "region eu has 12
// tensors and the run has 13: `head.bias` is missing". The tensors' order does not matter.
std::optional<std::string> first_difference(std::span<const TensorSpec> theirs,
                                            std::string_view their_name,
                                            std::span<const TensorSpec> ours,
                                            std::string_view our_name);

}  // namespace farsync
