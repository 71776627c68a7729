// Frames of the wire and of files. The input is any number of them, end to end.
#include "tests/fuzz/framing.h"
#include "tests/fuzz/target.h"

namespace farsync::fuzz {
namespace {

std::string bytes_of(const Frame& frame) {
  return frame.head + std::string(view_of(frame.payload));
}

FrameHeader header_of(Medium medium, std::string_view frame) {
  return decode_header(medium, std::as_bytes(std::span(frame)).first<kHeaderBytes>());
}

void check_stated_sizes(Medium medium, std::string header) {
  mend_header(header);
  const std::optional<FrameHeader> read = unless_refused([&] { return header_of(medium, header); });
  if (!read) return;
  require(read->control_bytes <= kMaxControlBytes && read->payload_bytes <= kMaxPayloadBytes,
          "no size is past its limit");
}

void check_frames(std::string_view input, Medium medium, const auto& decode_body,
                  const auto& encode) {
  const auto decode = [&](std::string_view frame) {
    const FrameHeader header = header_of(medium, frame);
    if (header.frame_bytes() != frame.size()) fail("a cut frame");
    return decode_body(header, frame.substr(kHeaderBytes, header.control_bytes),
                       payload_from(frame.substr(kHeaderBytes + header.control_bytes)));
  };
  for (const std::string_view piece : cut_at(magic_of(medium), input)) {
    if (piece.size() < kHeaderBytes) continue;
    check_stated_sizes(medium, std::string(piece.substr(0, kHeaderBytes)));
    const auto body = unless_refused([&] { return decode(mended(piece)); });
    if (!body) continue;

    // The coordinator logs and passes on what it reads, so none of this may throw.
    const std::string written = bytes_of(encode(*body));
    const auto again = decode(written);
    require(again.index() == body->index() && bytes_of(encode(again)) == written,
            "what is written reads back the same");
  }
}

}  // namespace

void test_one(std::string_view input) {
  if (input.starts_with(magic_of(Medium::log))) {
    check_frames(input, Medium::log, decode_record, encode_record);
  } else {
    check_frames(input, Medium::wire, decode_message, encode_message);
  }
}

}  // namespace farsync::fuzz
