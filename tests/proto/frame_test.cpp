#include "proto/frame.h"

#include <xxhash.h>

#include <cstring>
#include <set>

#include "core/error.h"
#include "core/random.h"
#include "proto/protobuf.h"
#include "tests/support/checks.h"

namespace farsync {
namespace {

Payload payload_of(std::string_view text) {
  return Payload::copy_of(std::as_bytes(std::span(text)));
}

std::string bytes_of(const Frame& frame) {
  const auto* payload = reinterpret_cast<const char*>(frame.payload.bytes().data());
  return frame.head + std::string(payload, payload + frame.payload.size());
}

// Takes one frame off the front.
Message take_message(std::string_view& bytes) {
  const FrameHeader header =
      decode_header(Medium::wire, std::as_bytes(std::span(bytes)).first<kHeaderBytes>());
  const std::string_view frame = bytes.substr(0, header.frame_bytes());
  bytes.remove_prefix(frame.size());
  return decode_message(header, frame.substr(kHeaderBytes, header.control_bytes),
                        payload_of(frame.substr(kHeaderBytes + header.control_bytes)));
}

Message decode(std::string_view bytes) { return take_message(bytes); }

// Changes a header's bytes, and mends its checksum.
std::string with_header_bytes(std::string frame, std::size_t at, std::string_view bytes) {
  frame.replace(at, bytes.size(), bytes);
  const XXH64_hash_t checksum = XXH3_64bits(frame.data(), 20);
  std::memcpy(&frame[20], &checksum, 4);
  return frame;
}

// No field has its default, so that one which a translation forgets changes the bytes.
std::vector<Message> one_of_each() {
  const SyncSettings sync{40, 4, 5, 0.25, Codec::int8, 0.5, Mode::lockstep, 2, Seconds{7}};
  const Model model{{{"wte", {3, 4}, Kind::frozen, "ema", {"head"}, DType::bf16, 99}}};
  const Report report{Step{5}, Step{9}, Seconds{2}, Seconds{0.5}, {{"loss", 1.5}}};
  const Enlist master{"10.0.0.1", 29500};
  const RegionStatus region{"eu", RegionState::dropped, "why", 2, report, {10, 20}, 7};
  return {
      Hello{Role::node, "eu", 1},
      Heartbeat{Seconds{3}},
      Failure{"why"},
      Enter{},
      Welcome{8, 1, 2, sync, Seconds{60}},
      Meet{1, 2, {"\0\xff", 2}},
      Roster{{"a", "b"}},
      model,
      Join{11},
      Upload{},
      AnchorChunk{1, payload_of("anchor")},
      FrozenChunk{2, payload_of("frozen")},
      Admit{true, 12},
      Ready{},
      Start{},
      Offer{Round{3}, Step{30}, 600, true, true},
      OfferChunk{Round{3}, 4, payload_of("offer")},
      UpdateChunk{Round{3}, 5, payload_of("update")},
      Update{Round{3}, true, true, 13, 14},
      report,
      Finish{15},
      Finished{},
      master,
      Placement{"run", 1, 2, 8, master, "/state", {{"DATA", "x"}}},
      StatusRequest{},
      Status{
          "run", RunState::failed, "why", Round{3}, Step{30}, 16, 12, Seconds{4}, {region}, {"!"}},
      AnchorRequest{},
      Manifest{model, 3, Round{2}, Step{20}}};
}

TEST_CASE("every message is written and read as version 1 fixed it") {
  std::string current;
  std::set<std::size_t> kinds;
  for (const Message& message : one_of_each()) {
    current += bytes_of(encode_message(message));
    kinds.insert(message.index());
  }
  CHECK(kinds.size() == std::variant_size_v<Message>);

  const std::string golden = test::golden("wire-v1.bin", current);
  std::string_view rest = golden;
  for (const Message& expected : one_of_each()) {
    CAPTURE(expected.index());
    CHECK(bytes_of(encode_message(take_message(rest))) == bytes_of(encode_message(expected)));
  }
  CHECK(rest.empty());
}

TEST_CASE("any flipped bit is found") {
  const std::string frame = bytes_of(encode_message(OfferChunk{Round{3}, 4, payload_of("codes")}));
  for (std::size_t bit = 0; bit < frame.size() * 8; ++bit) {
    std::string damaged = frame;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    CHECK_ERROR(decode(damaged), bit < 24 ? "not a farsync frame" : "a damaged frame");
  }
}

TEST_CASE("a frame that cannot be used is refused with the cause") {
  const std::string good = bytes_of(encode_message(Ready{}));
  const auto sent = [](const Message& message) { return bytes_of(encode_message(message)); };
  const struct {
    std::string frame, expected;
  } cases[] = {
      {"GET / HTTP/1.1\r\nHost: localhost\r\n",
       "not a farsync frame: it starts with the bytes 47 45 54 20"},
      {bytes_of(encode_record(RoundMerged{})), "not a farsync frame"},
      {with_header_bytes(good, 3, "\x02"), "format version 2, and this farsync reads version 1"},
      {with_header_bytes(good, 4, "\xff\xff\xff\xff"), "its control part has 4294967295 bytes"},
      {with_header_bytes(good, 8, "\xff\xff\xff\x7f"), "its payload has 2147483647 bytes"},
      {sent(Meet{2, 2}), "its rank is 2, outside 0 to 1"},
      {sent(Meet{0, 1 << 30}), "its rank count is 1073741824"},
      {sent(Offer{Round{1}, Step{1}, -1}), "its count is 18446744073709551615"},
      {sent(Welcome{.sync = {.codec = Codec{9}}}), "its codec is 9"},
      {sent(Heartbeat{Seconds{NAN}}), "its duration is nan"},
      {sent(Model{{{"w", {-1}}}}), "negative size"},
      {sent(Model{{{.name = "w", .stored_as = DType::u8}}}), "the anchor is fp32"},
  };
  for (const auto& each : cases) CHECK_ERROR(decode(each.frame), each.expected);
  CHECK_ERROR(message_from_protobuf("\xff", {}), "not Protobuf");
  CHECK_ERROR(message_from_protobuf({"\xfa\x07\x00", 3}, {}), "perhaps from a newer farsync");
  CHECK_ERROR(encode_message(AnchorChunk{0, Payload::allocate(kMaxPayloadBytes + 1).first}),
              "oversized");
}

TEST_CASE("a scrambled control part is read or refused, and nothing worse") {
  Random random(1);
  int refused = 0;
  for (const Message& message : one_of_each()) {
    for (int attempt = 0; attempt < 200; ++attempt) {
      std::string control = to_protobuf(message);
      control[random.below(control.size())] = static_cast<char>(random.bits());
      try {
        to_protobuf(message_from_protobuf(control, {}));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 1000);
}

}  // namespace
}  // namespace farsync
