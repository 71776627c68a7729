// Every limit of docs/limits.md that is on bytes, in a process with little memory. Input at a limit
// is taken. Input just past it, and the worst that fits in a frame or a file, is refused with the
// cause. The program prints its slowest refusal.
#include "proto/limits.h"

#include <sys/resource.h>

#include <functional>

#include "compression/codec.h"
#include "core/run_file.h"
#include "proto/protobuf.h"
#include "rounds/coordinator_machine.h"
#include "store/room.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

constexpr rlim_t kMemoryCap = 512 << 20;

class Capped {
 public:
  Capped() {
    const rlimit cap{kMemoryCap, kMemoryCap};
    REQUIRE(::setrlimit(RLIMIT_AS, &cap) == 0);
  }
  ~Capped() {
    fmt::print("the slowest of {} refusals took {:.3f} s: {}\n", refusals_, slowest_.count(),
               slowest_cause_);
  }

  void refuses(const std::function<void()>& action, std::string_view cause) {
    const Time start = monotonic_now();
    const std::string error = error_of(action);
    const Seconds took = monotonic_now() - start;
    CHECK_CONTAINS(error, cause);
    ++refusals_;
    if (took < slowest_) return;
    slowest_ = took;
    slowest_cause_ = error;
  }

 private:
  int refusals_ = 0;
  Seconds slowest_{};
  std::string slowest_cause_;
};

// `piece` so many times, with each "{}" its number.
std::string repeat(std::string_view piece, std::size_t count) {
  std::string text;
  if (piece.find("{}") != piece.npos) {
    for (std::size_t i = 0; i < count; ++i) text += fmt::format(fmt::runtime(piece), i);
    return text;
  }
  const std::size_t size = piece.size() * count;
  text.reserve(size);
  for (text = piece; text.size() < size;) text.append(text, 0, size - text.size());
  return text;
}

// ---- Protobuf by hand, since farsync's own writer keeps to the limits. The numbers are those of
// farsync.proto.

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string number(int field, std::uint64_t value) { return varint(field << 3) + varint(value); }

std::string sized(int field, std::string_view value) {
  return (varint(field << 3 | 2) + varint(value.size())).append(value);
}

// One field of a message that can grow, and what else the message needs in order to be valid.
struct Growth {
  enum class Of { text, list, packed };

  Medium medium;
  std::vector<std::pair<int, std::string>> path;  // From the envelope in: a field, and its others.
  int field;
  Of of;
  std::string element;
  std::size_t limit;
  std::string cause;

  std::string with(std::size_t count) const {
    std::string bytes = of == Of::list ? repeat(sized(field, element), count)
                                       : sized(field, repeat(element, count));
    for (std::size_t depth = path.size(); depth-- > 0;) {
      bytes = sized(path[depth].first, bytes.insert(0, path[depth].second));
    }
    return bytes;
  }

  // A list fills its frame. A string is passed over unread, whatever its size.
  std::size_t far_past() const {
    if (of == Of::text) return 2 * limit;
    return (kMaxListingBytes - 1000) / (of == Of::list ? sized(field, element) : element).size();
  }

  void read(std::string_view control) const {
    medium == Medium::wire ? void(message_from_protobuf(control, {}))
                           : void(record_from_protobuf(control, {}));
  }
};

// What a valid message or record holds inside its envelope.
std::string body_of(const auto& variant) {
  const std::string control = to_protobuf(variant);
  std::size_t at = 0;
  for (int varints = 0; varints < 2; ++at) varints += (control[at] & 0x80) == 0;
  return control.substr(at);
}

std::vector<Growth> growths() {
  using enum Growth::Of;
  using enum Medium;
  const std::string zero(1, '\0'), region = number(4, 1), metric = sized(1, "m");
  const std::string reason = "a reason or a notice has", name = "a name has";
  const std::string placement = body_of(Message{Placement{}}), enlist = body_of(Message{Enlist{}});
  const std::string standing = sized(7, body_of(Message{Start{}}));
  const std::string bookmark = body_of(Record{Bookmark{}});
  const std::string offer =
      body_of(Record{Bookmark{.offers = {{}}}}).substr(bookmark.size() + 2);  // Less tag and size.

  std::vector<Growth> all = {
      {wire, {{11, number(2, 1)}}, 3, text, "x", kMaxAddressBytes, "an address has"},
      {wire, {{12, ""}}, 1, text, "x", kMaxAddressBytes, "an address has"},
      {wire, {{12, ""}}, 1, list, "", kMaxRegionRanks, "65536 addresses"},
      {wire, {{13, ""}, {1, ""}}, 1, text, "x", kMaxNameBytes, "a tensor's name has"},
      {wire, {{13, ""}, {1, sized(1, "w")}}, 2, packed, "\1", kMaxDimensions, "16 dimensions"},
      {wire, {{8, ""}}, 5, list, metric, kMaxMetrics, "256 metrics"},
      {wire, {{8, ""}, {5, ""}}, 1, text, "x", kMaxMetricNameBytes, "a metric's name has"},
      {wire, {{8, ""}}, 7, list, "", kMaxReportedRounds, "256 rounds in a report"},
      {wire, {{10, body_of(Message{Welcome{}})}, {10, ""}}, 5, list, metric, 256, "256 metrics"},
      {wire, {{23, enlist}}, 1, text, "x", kMaxNameBytes, name},
      {wire, {{23, enlist}}, 7, text, "x", kMaxReasonBytes, reason},
      {wire, {{24, placement}}, 1, text, "x", kMaxNameBytes, name},
      {wire, {{24, placement}}, 5, text, "x", kMaxNameBytes, name},
      {wire, {{24, placement}}, 6, text, "x", 1 << 20, "a path has"},
      {wire, {{24, placement}}, 7, list, "", 20'000, "20000 variables"},
      {wire, {{37, ""}}, 1, list, "", 256, "256 settings"},
      {wire, {{37, ""}}, 1, text, "x", kMaxNameBytes, "a setting has"},
      {log, {{8, ""}}, 1, list, standing, kMaxRegions, "256 regions"},
      {log, {{8, ""}, {1, standing}}, 3, text, "x", kMaxReasonBytes, reason},
      {log, {{8, ""}, {1, standing}}, 5, packed, "12345678", kMaxRegionRanks, "65536 ranks"},
      {log, {{11, bookmark}}, 6, packed, zero, kMaxFragments, "4096 fragments"},
      {log, {{11, bookmark}}, 7, list, offer, 65'536, "65536 open offers"},
  };
  for (const int words : {3, 29, 32, 33, 34, 35, 36}) {
    all.push_back({wire, {{words, ""}}, 1, text, "x", kMaxReasonBytes, reason});
  }
  const std::string closed = body_of(Record{RoundClosed{}}), each_region = repeat(zero, 256);
  for (const auto& [field, other] : {std::pair{5, 6}, {6, 5}}) {
    all.push_back(
        {log, {{5, closed + sized(other, each_region)}}, field, packed, zero, 256, "256 regions"});
  }
  for (const auto& [medium, status] : {std::pair{wire, 26}, {log, 7}}) {
    const std::pair<int, std::string> outer{status, ""}, inner{9, region};
    all.insert(all.end(),
               {{medium, {outer}, 1, text, "x", kMaxNameBytes, name},
                {medium, {outer}, 3, text, "x", kMaxReasonBytes, reason},
                {medium, {outer}, 9, list, region, kMaxRegions, "256 regions"},
                {medium, {outer}, 10, list, "", 256, "256 warnings"},
                {medium, {outer}, 10, text, "x", kMaxReasonBytes, reason},
                {medium, {outer, inner}, 1, text, "x", kMaxNameBytes, name},
                {medium, {outer, inner}, 3, text, "x", kMaxReasonBytes, reason},
                {medium, {outer, inner, {5, ""}}, 5, list, metric, kMaxMetrics, "256 metrics"}});
  }
  return all;
}

void check_fields(Capped& capped) {
  for (const Growth& growth : growths()) {
    CAPTURE(growth.path.front().first);
    CAPTURE(growth.field);
    CHECK_NOTHROW(growth.read(growth.with(growth.limit)));
    for (const std::size_t count : {growth.limit + 1, growth.far_past()}) {
      const std::string control = growth.with(count);
      capped.refuses([&] { growth.read(control); }, growth.cause);
    }
  }
}

void check_detours(Capped& capped) {
  const auto refuses = [&](const std::string& control, std::string_view cause) {
    capped.refuses([&] { message_from_protobuf(control, {}); }, cause);
  };
  const std::string most_rounds = sized(8, repeat(sized(7, ""), kMaxReportedRounds));
  refuses(repeat(most_rounds, 60'000), "it gives a part twice");
  refuses(sized(13, sized(1, repeat(number(2, 1), 15'000'000))), "16 dimensions");  // Not packed.
  refuses(repeat(number(15, 0), 16'000'000) + most_rounds + most_rounds, "twice");
  refuses(repeat(varint(100 << 3 | 3), 16'000'000), "not Protobuf");  // Groups within groups.
  refuses(sized(8, sized(5, sized(1, "\xff"))), "empty or not UTF-8");
  refuses(sized(8, sized(5, "")), "empty or not UTF-8");
}

void check_frames(Capped& capped) {
  const auto chunk_of = [](std::size_t bytes) {
    return FrozenChunk{0, Payload::copy_of(std::vector<std::byte>(bytes))};
  };
  CHECK_NOTHROW(encode_message(chunk_of(kMaxPayloadBytes)));
  capped.refuses([&] { encode_message(chunk_of(kMaxPayloadBytes + 1)); }, "its payload has");

  // A sender hears of it, and no log gets a record that cannot be read.
  const std::string longest(kMaxAddressBytes, 'x');
  CHECK_NOTHROW(
      encode_message(Roster{Addresses::List(kMaxListingBytes / longest.size(), longest)}));
  capped.refuses([&] { encode_message(Roster{Addresses::List(2048, longest)}); },
                 "its control part has");
  capped.refuses([&] { encode_record(Status{.regions = std::vector<RegionStatus>(257)}); },
                 "256 regions");

  // The largest status that a coordinator can come to hold.
  const std::string words(100'000, 'x');
  RegionStatus region{.name = std::string(63, 'r'), .reason = words, .ranks = 1};
  for (std::size_t i = 0; i < kMaxMetrics; ++i) region.report.metrics[fmt::format("{:256}", i)] = 1;
  const Seconds some{1};
  region.report.rounds.assign(kMaxReportedRounds,
                              {Round{1'000'000'000}, some, some, some, some, some, some});
  const Frame frame = encode_message(Status{.reason = words,
                                            .regions = std::vector(kMaxRegions, region),
                                            .warnings = std::vector(32, words)});
  const Message read = message_from_protobuf(std::string_view(frame.head).substr(kHeaderBytes), {});
  CHECK(std::get<Status>(read).regions.back().reason ==
        words.substr(0, kMaxReasonBytes - 3) + "...");
  CHECK(cut_to_fit(repeat("é", kMaxReasonBytes)).ends_with("éé..."));

  // zstd's frame for a gigabyte of zeros, in blocks of 128 KiB that each repeat one byte.
  const std::string bomb = std::string("\1\0\1\x28\xb5\x2f\xfd\0\x38", 9) +
                           repeat({"\2\0\x10\0", 4}, 8191) + std::string("\3\0\x10\0", 4);
  const Payload packed = Payload::copy_of(std::as_bytes(std::span(bomb)));
  capped.refuses([&] { unpack(Codec::fp32, kMaxChunkBlocks, packed); }, "it expands past");
}

void check_models(Capped& capped) {
  const auto read = [](const std::string& control) { return message_from_protobuf(control, {}); };
  const auto refuses = [&](const Model& model, std::string_view cause) {
    const std::string control = to_protobuf(Message{model});
    capped.refuses([&] { read(control); }, cause);
  };
  Model most;
  for (std::size_t i = 0; i < kMaxTensors; ++i) {
    most.tensors.push_back({.name = fmt::format("{:200}", i),
                            .shape = Shape(kMaxDimensions, 1),
                            .aliases = {fmt::format("tied.{}", i)}});
  }
  CHECK(Layout(std::get<Model>(read(to_protobuf(Message{most}))).tensors, kMaxFragments)
            .parameters() == kMaxTensors);

  // Only the last tensor is at fault, so all the others are read first.
  TensorSpec& last = most.tensors.back();
  last.shape = {kMaxValues};
  refuses(most, "the limit is 2^40");
  last.shape = {kMaxValues + 1};
  refuses(most, "past the limit of 2^40 values");
  last.shape = {};
  last.aliases.emplace_back("one more");
  refuses(most, "100000 aliases");
  capped.refuses([&] { validate(most.tensors); }, "100001 aliases, and the limit is 100000");
  last.aliases.clear();
  most.tensors.push_back({"one more"});
  refuses(most, "100000 tensors");
  most.tensors.resize(31'700);
  for (TensorSpec& tensor : most.tensors) tensor.name.resize(1000, 'x');
  refuses(most, "a model's description has");
  most = {};

  const std::string empty_tensors = repeat(sized(1, ""), 16'000'000);
  const std::string model = sized(13, empty_tensors), manifest = sized(1, empty_tensors);
  capped.refuses([&] { read(model); }, "100000 tensors");
  capped.refuses([&] { read(sized(28, manifest)); }, "100000 tensors");
  capped.refuses([&] { record_from_protobuf(sized(1, manifest), {}); }, "100000 tensors");

  // A model that keeps to all of those may still be too much for one machine.
  REQUIRE(usable_memory() == kMemoryCap);
  const auto check_room = [](std::int64_t values, Kind kind) {
    check_room_for(std::vector<TensorSpec>{{"w", {values}, kind}}, usable_memory());
  };
  CHECK_NOTHROW(read(to_protobuf(Message{Model{{{"w", {kMaxValues}}}}})));
  CHECK_NOTHROW(check_room(134'000'000, Kind::trained));
  CHECK_NOTHROW(check_room(70'000'000'000, Kind::frozen));
  capped.refuses([&] { check_room(135'000'000, Kind::trained); }, "take 540 MB");
  capped.refuses([&] { check_room(kMaxValues, Kind::frozen); }, "has 537 MB of memory");
}

// Each of these addresses keeps to its limit, and the roster of them all would fit in no frame.
void check_rosters() {
  const auto answer_to = [](int ranks) {
    coordinator::Machine machine(parse_run_file("[[region]]\nname = 'eu'", "f"));
    for (int rank = 0; rank < ranks; ++rank) {
      const Meet claim{rank, ranks, std::string(kMaxAddressBytes, 'x'), Token(rank + 1)};
      machine.handle({}, coordinator::Received{{PeerId(rank), Role::rank, "eu"}, claim});
    }
    return machine.status({}).regions.front().reason;
  };
  constexpr int kMost = kMaxListingBytes / kMaxAddressBytes;
  CHECK(answer_to(kMost).empty());
  CHECK_CONTAINS(answer_to(kMost + 1), "the addresses of region eu's ranks take 32522240 bytes");
}

void check_run_files(Capped& capped) {
  const std::string region = "[[region]]\nname = 'eu'\n", regions = "[[region]]\nname = 'r{}'\n";
  const std::string outage = "[[event]]\nkind = 'outage'\nat = '1s'\nduration = '1s'\n";
  const auto quoted = [](std::size_t bytes) { return "'" + std::string(bytes, 'x') + "'"; };
  const struct {
    std::function<std::string(std::size_t)> with;
    std::size_t limit, far_past;
    std::string_view cause;
  } cases[] = {
      {[&](auto n) { return region + std::string(n - region.size(), '\n'); }, 1 << 20, 16 << 20,
       "limit of 1 MiB"},
      {[&](auto n) { return repeat(regions, n); }, kMaxRegions, 6000, "the limit is 256"},
      {[&](auto n) { return repeat(regions, kMaxRegions) + repeat(outage, n); }, kMaxEvents, 3000,
       "the limit is 256"},
      {[&](auto n) { return fmt::format("{}nodes = {}", region, n); }, kMaxRegionRanks, INT64_MAX,
       "to 65536"},
      {[&](auto n) { return "name = " + quoted(n) + "\n" + region; }, 255, 1'000'000, "is 255"},
      {[&](auto n) { return "[[region]]\nname = " + quoted(n); }, 63, 1'000'000, "is 63"},
      {[&](auto n) { return region + "state_dir = " + quoted(n); }, 4095, 1'000'000, "is 4095"},
      {[&](auto n) { return region + "env.A = " + quoted(n - 2); }, 65'536, 1'000'000, "is 65536"},
  };
  const auto refuses = [&](const std::string& text, std::string_view cause) {
    capped.refuses([&] { parse_run_file(text, "f"); }, cause);
  };
  for (const auto& each : cases) {
    CAPTURE(each.cause);
    CHECK_NOTHROW(parse_run_file(each.with(each.limit), "f"));
    refuses(each.with(each.limit + 1), each.cause);
    refuses(each.with(each.far_past), each.cause);
  }

  // No setting takes so many, or nests so deep. At these limits the file is read, and then found
  // to be wrong.
  CHECK_NOTHROW(parse_run_file(region + repeat("env.V{} = 1\n", 19'900), "f"));
  refuses(repeat("[t{}]\n", 20'000), "unknown table");
  refuses(repeat("[t{}]\n", 100'000), "20000 keys and tables");
  refuses("a = [" + repeat("1,", 20'000) + "]", "unknown table");
  refuses("a = [" + repeat("1,", 500'000) + "]", "20000 commas");
  refuses(repeat("a.", 7) + "a = 1", "unknown table");
  refuses(repeat("a.", 500'000) + "a = 1", "more than 8 parts");
  const std::string level = repeat("a.", 7) + "a = { ";
  refuses(repeat(level, 255) + "a = 1" + repeat(" }", 255), "unknown table");
  refuses(repeat(level, 19'000), "depth of 256");
  refuses("a = " + repeat("[", 19'000), "depth of 256");

  std::vector<std::string> overrides(30);
  for (int i = 0; i < 30; ++i) overrides[i] = fmt::format("region.env.V{}={:60000}", i, 1);
  capped.refuses([&] { parse_run_file(repeat(regions, kMaxRegions), "f", overrides); },
                 "limit of 1 MiB");
}

TEST_CASE("input at each limit is taken, and input past it is refused with the cause") {
  Capped capped;
  check_fields(capped);
  check_detours(capped);
  check_frames(capped);
  check_models(capped);
  check_rosters();
  check_run_files(capped);
}

}  // namespace
}  // namespace farsync::test
