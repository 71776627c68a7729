// Gets mutated frames past their checksums. A frame runs from its magic to the next, whatever its
// header says, so a golden file is a seed as it stands and a mutation may change a frame's size.
#pragma once

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "proto/frame.h"

namespace farsync::fuzz {

// Where docs/formats.md puts them.
inline constexpr std::size_t kControlSizeAt = 4, kPayloadSizeAt = 8, kChecksumAt = 12,
                             kHeaderChecksumAt = 20;

// Cuts before each `mark`.
inline std::vector<std::string_view> cut_at(std::string_view mark, std::string_view bytes) {
  std::vector<std::string_view> pieces;
  while (!bytes.empty()) {
    pieces.push_back(bytes.substr(0, bytes.find(mark, 1)));
    bytes.remove_prefix(pieces.back().size());
  }
  return pieces;
}

inline std::string magic_of(Medium medium) {
  return {'F', 'S', static_cast<char>(medium), kFrameVersion};
}

template <class Number>
void overwrite(std::string& frame, std::size_t at, Number number) {
  std::memcpy(&frame[at], &number, sizeof number);
}

inline void mend_header(std::string& frame) {
  overwrite<std::uint32_t>(frame, kHeaderChecksumAt, XXH3_64bits(frame.data(), kHeaderChecksumAt));
}

// All that follows the header and is not the payload.
inline std::size_t control_size_of(std::string_view piece) {
  std::uint32_t payload = 0;
  std::memcpy(&payload, &piece[kPayloadSizeAt], sizeof payload);
  const std::size_t body = piece.size() - kHeaderBytes;
  return body - std::min<std::size_t>(payload, body);
}

// With sizes and checksums that fit its bytes. One that claims a control part of 2 GiB or more is
// left as it is, so that damaged frames are tried too.
inline std::string mended(std::string_view piece) {
  std::string frame(piece);
  if (frame.size() < kHeaderBytes || (frame[kControlSizeAt + 3] & 0x80) != 0) return frame;
  const std::string_view body = piece.substr(kHeaderBytes);
  const std::uint32_t control = control_size_of(piece), payload = body.size() - control;
  overwrite(frame, kControlSizeAt, control);
  overwrite(frame, kPayloadSizeAt, payload);
  overwrite(frame, kChecksumAt,
            XXH3_64bits_withSeed(body.end() - payload, payload, XXH3_64bits(body.data(), control)));
  mend_header(frame);
  return frame;
}

}  // namespace farsync::fuzz
