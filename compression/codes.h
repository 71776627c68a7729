// Where things lie in a chunk's codes: the values of every block, then the scale of every block if
// the codec has scales. Numbers are little-endian, and nothing need be aligned.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "compression/arithmetic.h"
#include "core/error.h"
#include "core/layout.h"
#include "core/settings.h"

namespace farsync {

static_assert(std::endian::native == std::endian::little);

template <class T>
T load_at(const void* array, std::int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(array) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store_at(void* array, std::int64_t index, T value) {
  std::memcpy(static_cast<std::byte*>(array) + index * sizeof(T), &value, sizeof(T));
}

struct BlockFormat {
  int value_bits;
  int levels;  // On each side of zero. A floating-point codec has none, and no scale.

  constexpr std::size_t value_bytes() const { return kBlockValues * value_bits / 8; }
  constexpr std::size_t bytes() const {
    return value_bytes() + (levels > 0 ? sizeof(arithmetic::Scale) : 0);
  }
};

// Such a codec has int8's codes, and a rule (rules.h) that chooses each block's step and values.
constexpr bool has_rule(Codec codec) { return codec > Codec::int4; }

constexpr BlockFormat format_of(Codec codec) {
  constexpr BlockFormat kFormats[] = {{32, 0}, {16, 0}, {8, 127}, {4, 7}};
  return kFormats[static_cast<int>(has_rule(codec) ? Codec::int8 : codec)];
}

// In int4, byte i of a block has value i in its low half, and value i + kHalfBlock in its high
// half. Neighbouring values so stay in neighbouring lanes or threads, however many there are.
inline constexpr int kHalfBlock = kBlockValues / 2;

// A view of one chunk's codes. `Byte` is std::byte, const or not.
template <class Byte>
class Codes {
 public:
  Codes(Codec codec, std::span<Byte> bytes)
      : codec_(codec),
        format_(format_of(codec)),
        blocks_(static_cast<std::int64_t>(bytes.size() / format_.bytes())),
        data_(bytes.data()) {
    if (bytes.size() % format_.bytes() != 0) {
      fail("{} bytes are not whole blocks of {} codes, which take {} bytes each", bytes.size(),
           name_of(codec), format_.bytes());
    }
  }

  Codec codec() const { return codec_; }
  int levels() const { return format_.levels; }
  std::int64_t blocks() const { return blocks_; }

  Byte* values(std::int64_t block) const { return data_ + block * format_.value_bytes(); }

  arithmetic::Scale scale(std::int64_t block) const {
    return load_at<arithmetic::Scale>(values(blocks_), block);
  }
  void set_scale(std::int64_t block, arithmetic::Scale scale) const {
    store_at(values(blocks_), block, scale);
  }

 private:
  Codec codec_;
  BlockFormat format_;
  std::int64_t blocks_;
  Byte* data_;
};

}  // namespace farsync
