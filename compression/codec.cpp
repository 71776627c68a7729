#include "compression/codec.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include "compression/codes.h"
#include "compression/level_coder.h"
#include "core/error.h"

namespace farsync {
namespace {

constexpr std::uint8_t kVersion = 1;
constexpr int kZstdLevel = 1;

enum class Method : std::uint8_t { raw = 0, zstd = 1, levels = 2 };

struct Header {
  std::uint8_t version;
  Codec codec;
  Method method;
};
static_assert(sizeof(Header) == kPackedHeaderBytes);

// The mantissas of dense fp32 values are noise, on which zstd spends much to gain little. It gains
// on zeros, repeats, and values with half a mantissa or less, so a sample counts those.
bool fp32_may_shrink(std::span<const std::byte> codes) {
  const std::int64_t values = std::ssize(codes) / 4;
  const std::int64_t stride = (values / kBlockValues) | 1;  // Odd, to visit all parts of a block.
  int sampled = 0;
  int plain = 0;
  for (std::int64_t i = 1; i < values; i += stride, ++sampled) {
    const auto bits = load_at<std::uint32_t>(codes.data(), i);
    plain += (bits & 0xfff) == 0 || bits == load_at<std::uint32_t>(codes.data(), i - 1);
  }
  return 8 * plain >= sampled;
}

// The size of the frame that it wrote to `room`, or zero if the codes had better go as they are.
std::size_t compress(Codec codec, std::span<const std::byte> codes, std::span<std::byte> room) {
  if (codec == Codec::fp32 && !fp32_may_shrink(codes)) return 0;
  const std::size_t size =
      ZSTD_compress(room.data(), room.size(), codes.data(), codes.size(), kZstdLevel);
  if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall) return 0;
  if (ZSTD_isError(size)) fail("cannot compress a chunk: {}", ZSTD_getErrorName(size));
  // A smaller gain is not worth every receiver's time.
  return size <= codes.size() - codes.size() / 32 ? size : 0;
}

void check_size(std::size_t size, Codec codec, std::int64_t blocks) {
  const std::size_t wanted = codes_size(codec, blocks);
  if (size == wanted) return;
  fail("a packed chunk is {}: it holds {} bytes of codes, and {} blocks of {} take {}",
       size < wanted ? "cut short" : "oversized", size, blocks, name_of(codec), wanted);
}

Payload decompress(Codec codec, std::int64_t blocks, std::span<const std::byte> frame) {
  const std::size_t frame_size = ZSTD_findFrameCompressedSize(frame.data(), frame.size());
  if (ZSTD_getErrorCode(frame_size) == ZSTD_error_srcSize_wrong) {
    fail("a packed chunk is cut short: its zstd frame does not end within {} bytes", frame.size());
  }
  if (ZSTD_isError(frame_size)) {
    fail("a packed chunk is damaged: zstd says \"{}\"", ZSTD_getErrorName(frame_size));
  }
  if (frame_size < frame.size()) {
    fail("a packed chunk is oversized: {} bytes follow its zstd frame", frame.size() - frame_size);
  }

  auto [codes, room] = Payload::allocate(codes_size(codec, blocks));
  const std::size_t size = ZSTD_decompress(room.data(), room.size(), frame.data(), frame.size());
  if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall) {
    fail("a packed chunk is oversized: it expands past the {} bytes that {} blocks of {} take",
         room.size(), blocks, name_of(codec));
  }
  if (ZSTD_isError(size)) {
    fail("a packed chunk is damaged: zstd says \"{}\"", ZSTD_getErrorName(size));
  }
  check_size(size, codec, blocks);
  return codes;
}

}  // namespace

std::size_t codes_size(Codec codec, std::int64_t blocks) {
  return static_cast<std::size_t>(blocks) * format_of(codec).bytes();
}

Payload pack(Codec codec, std::span<const std::byte> codes) {
  if (has_rule(codec)) {
    std::vector<std::byte> packed(sizeof(Header));
    store_at(packed.data(), 0, Header{kVersion, codec, Method::levels});
    if (pack_levels({codec, codes}, packed) && packed.size() <= sizeof(Header) + codes.size()) {
      return Payload::copy_of(packed);
    }
  }
  const auto [packed, room] = Payload::allocate(sizeof(Header) + codes.size());
  const std::span<std::byte> body = room.subspan(sizeof(Header));
  const std::size_t compressed = compress(codec, codes, body);
  store_at(room.data(), 0, Header{kVersion, codec, compressed > 0 ? Method::zstd : Method::raw});
  if (compressed > 0) return packed.first(sizeof(Header) + compressed);
  std::ranges::copy(codes, body.begin());
  return packed;
}

Payload unpack(Codec codec, std::int64_t blocks, const Payload& packed) {
  if (packed.size() < sizeof(Header)) {
    fail("a packed chunk is cut short: it has {} bytes, and its header alone takes {}",
         packed.size(), sizeof(Header));
  }
  const auto header = load_at<Header>(packed.bytes().data(), 0);
  if (header.version != kVersion) {
    fail("a packed chunk has format version {}, and this build of farsync reads version {}",
         header.version, kVersion);
  }
  if (std::ranges::count(kCodecs, header.codec) == 0) {
    fail("a packed chunk is damaged: no codec has the number {}", static_cast<int>(header.codec));
  }
  if (header.codec != codec) {
    fail("a packed chunk holds {} codes, where {} codes were expected", name_of(header.codec),
         name_of(codec));
  }

  Payload body = packed.after(sizeof(Header));
  switch (header.method) {
    case Method::raw: check_size(body.size(), codec, blocks); return body;
    case Method::zstd: return decompress(codec, blocks, body.bytes());
    case Method::levels:
      if (!has_rule(codec)) break;
      const auto [codes, room] = Payload::allocate(codes_size(codec, blocks));
      unpack_levels(body.bytes(), {codec, room});
      return codes;
  }
  fail("a packed chunk is damaged: no way of packing has the number {}",
       static_cast<int>(header.method));
}

}  // namespace farsync
