// Framing, which the wire and the log share. A frame is a header, a Protobuf control part, and a
// payload. The header has its own checksum, so that a damaged size is never acted on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/layout.h"
#include "proto/messages.h"
#include "proto/records.h"

namespace farsync {

inline constexpr std::uint8_t kFrameVersion = 1;
inline constexpr std::size_t kHeaderBytes = 24;
inline constexpr std::size_t kMaxControlBytes = std::size_t{32} << 20;
inline constexpr std::size_t kMaxPayloadBytes = kMaxChunkBlocks * kBlockValues * 8;  // Of int64.

enum class Medium : char { wire = 'W', log = 'L' };

struct Frame {
  std::string head;  // The header and the control part.
  Payload payload;

  std::size_t size() const { return head.size() + payload.size(); }
};

// Of a message or a record. Empty if it has none.
Payload payload_of(const auto& variant) {
  return std::visit(
      [](const auto& body) {
        if constexpr (requires { body.payload; }) return body.payload;
        return Payload{};
      },
      variant);
}

// These fail if the result would be past a limit.
Frame encode_message(const Message& message);
Frame encode_record(const Record& record);

struct FrameHeader {
  std::size_t control_bytes = 0;
  std::size_t payload_bytes = 0;
  std::uint64_t checksum = 0;

  std::size_t frame_bytes() const { return kHeaderBytes + control_bytes + payload_bytes; }
};

// All of these fail, naming the cause, on bytes that are foreign, damaged or past a limit.
FrameHeader decode_header(Medium medium, std::span<const std::byte, kHeaderBytes> bytes);
Message decode_message(const FrameHeader& header, std::string_view control, const Payload& payload);
Record decode_record(const FrameHeader& header, std::string_view control, const Payload& payload);

}  // namespace farsync
