#include "launch/ray/package.h"

#include <sys/stat.h>
#include <zlib.h>

#include <cstdint>

namespace farsync::ray {
namespace {

template <int kBytes>
std::string little(std::uint64_t value) {
  std::string bytes;
  for (int i = 0; i < kBytes; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

std::string zeros(std::size_t count) { return {std::string(count, '\0')}; }

// What an entry's two headers share.
std::string description_of(const PackedFile& file) {
  constexpr int kVersionNeeded = 10, kFirstOfJanuary1980 = 0x21;
  const auto* bytes = reinterpret_cast<const Bytef*>(file.content.data());
  const std::string size = little<4>(file.content.size());
  return little<2>(kVersionNeeded) + zeros(6) + little<2>(kFirstOfJanuary1980) +
         little<4>(crc32_z(0, bytes, file.content.size())) + size + size +
         little<2>(file.path.size()) + zeros(2);
}

}  // namespace

std::string zip(std::span<const PackedFile> files) {
  constexpr int kMadeOnUnix = 0x030a;
  constexpr std::uint64_t kMode = S_IFREG | S_IRUSR | S_IWUSR;
  std::string entries, directory;
  for (const PackedFile& file : files) {
    const std::string description = description_of(file);
    directory += "PK\1\2" + little<2>(kMadeOnUnix) + description + zeros(6) +
                 little<4>(kMode << 16) + little<4>(entries.size()) + file.path;
    entries += "PK\3\4" + description + file.path + file.content;
  }
  const std::string count = little<2>(files.size());
  return entries + directory + "PK\5\6" + zeros(4) + count + count + little<4>(directory.size()) +
         little<4>(entries.size()) + zeros(2);
}

}  // namespace farsync::ray
