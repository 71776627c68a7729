#include "proto/limits.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/error.h"
#include "core/run_file.h"
#include "core/run_file/toml.h"
#include "farsync.pb.h"

namespace farsync {
namespace limits {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

// A field that could grow: a string, a list, or a message with one of those somewhere in it.
struct Field {
  enum class Packing : std::uint8_t { none, varints, fixed64 };

  int number = 0;
  std::string_view one, many;  // For messages: "a reason", "tensors".
  std::size_t most_bytes = kMaxControlBytes;
  std::span<const Field> inner;
  std::size_t most = 1;
  Packing packing = Packing::none;
  bool in_all = false;  // `most` is for the whole frame, and not for each message that has it.
};

using Packing = Field::Packing;

constexpr Field text(int number, std::string_view one, std::size_t most_bytes) {
  return {number, one, {}, most_bytes};
}
constexpr Field reason(int number) { return text(number, "a reason or a notice", kMaxReasonBytes); }
constexpr Field name(int number) { return text(number, "a name", kMaxNameBytes); }

constexpr Field part(int number, std::span<const Field> inner) {
  return {number, "a part", {}, kMaxControlBytes, inner};
}

constexpr Field list(std::size_t most, std::string_view many, Field each) {
  each.most = most;
  each.many = many;
  return each;
}

constexpr Field numbers(std::size_t most, std::string_view many, int number, Packing packing) {
  return list(most, many, {.number = number, .packing = packing});
}

constexpr Field in_all(Field field) {
  field.in_all = true;
  return field;
}

// ---- The schema, as far as it can grow. A tensor's names are left to `validate`.

constexpr std::size_t kMaxSettings = 256, kMaxWarnings = 256;
constexpr std::size_t kMaxVariables = 20'000;               // A run file has no more keys.
constexpr std::size_t kMaxOpenOffers = 16 * kMaxFragments;  // Beyond elastic mode's lag.

constexpr Field kText[] = {reason(pb::Text::kTextFieldNumber)};
constexpr Field kFailure[] = {reason(pb::Failure::kReasonFieldNumber)};
constexpr Field kHalt[] = {reason(pb::Halt::kReasonFieldNumber)};
constexpr Field kMeet[] = {text(pb::Meet::kAddressFieldNumber, "an address", kMaxAddressBytes)};
constexpr Field kRoster[] = {
    list(kMaxRegionRanks, "addresses",
         text(pb::Roster::kAddressesFieldNumber, "an address", kMaxAddressBytes))};
constexpr Field kChange[] = {list(
    kMaxSettings, "settings", text(pb::Change::kSettingsFieldNumber, "a setting", kMaxNameBytes))};

constexpr Field kTensor[] = {
    numbers(kMaxDimensions, "dimensions in a tensor", pb::Tensor::kShapeFieldNumber,
            Packing::varints),
    in_all(list(kMaxTensors, "aliases", {pb::Tensor::kAliasesFieldNumber}))};
constexpr Field kTensors[] = {
    list(kMaxTensors, "tensors", part(pb::Model::kTensorsFieldNumber, kTensor))};
constexpr Field model(int number) {
  return {number, "a model's description", {}, kMaxListingBytes, kTensors};
}
constexpr Field kManifest[] = {model(pb::Manifest::kModelFieldNumber)};

constexpr Field kMetric[] = {
    text(pb::Pair::kNameFieldNumber, "a metric's name", kMaxMetricNameBytes)};
constexpr Field kReport[] = {
    list(kMaxMetrics, "metrics", part(pb::Report::kMetricsFieldNumber, kMetric)),
    list(kMaxReportedRounds, "rounds in a report", {pb::Report::kRoundsFieldNumber})};
constexpr Field kWelcome[] = {part(pb::Welcome::kEarlierFieldNumber, kReport)};
constexpr Field kRegionStatus[] = {name(pb::RegionStatus::kNameFieldNumber),
                                   reason(pb::RegionStatus::kReasonFieldNumber),
                                   part(pb::RegionStatus::kReportFieldNumber, kReport)};
constexpr Field kStatus[] = {
    name(pb::Status::kNameFieldNumber), reason(pb::Status::kReasonFieldNumber),
    list(kMaxRegions, "regions", part(pb::Status::kRegionsFieldNumber, kRegionStatus)),
    list(kMaxWarnings, "warnings", reason(pb::Status::kWarningsFieldNumber))};

constexpr Field kEnlist[] = {name(pb::Enlist::kHostFieldNumber),
                             reason(pb::Enlist::kFailureFieldNumber)};
constexpr Field kPlacement[] = {
    name(pb::Placement::kRunFieldNumber), name(pb::Placement::kMasterHostFieldNumber),
    text(pb::Placement::kStateDirFieldNumber, "a path", run_file::kMaxFileBytes),
    list(kMaxVariables, "variables",
         text(pb::Placement::kEnvFieldNumber, "a variable", run_file::kMaxFileBytes))};

constexpr Field kRoundClosed[] = {
    numbers(kMaxRegions, "regions", pb::RoundClosed::kSamplesFieldNumber, Packing::varints),
    numbers(kMaxRegions, "regions", pb::RoundClosed::kOutcomesFieldNumber, Packing::varints)};
constexpr Field kStanding[] = {
    reason(pb::Standing::kReasonFieldNumber),
    numbers(kMaxRegionRanks, "ranks", pb::Standing::kTokensFieldNumber, Packing::fixed64)};
constexpr Field kStandings[] = {
    list(kMaxRegions, "regions", part(pb::Standings::kRegionsFieldNumber, kStanding))};
constexpr Field kBookmark[] = {
    numbers(kMaxFragments, "fragments", pb::Bookmark::kUnofferedFieldNumber, Packing::varints),
    list(kMaxOpenOffers, "open offers", {pb::Bookmark::kOffersFieldNumber})};

constexpr Field kMessage[] = {part(pb::Message::kFailureFieldNumber, kFailure),
                              part(pb::Message::kReportFieldNumber, kReport),
                              part(pb::Message::kWelcomeFieldNumber, kWelcome),
                              part(pb::Message::kMeetFieldNumber, kMeet),
                              part(pb::Message::kRosterFieldNumber, kRoster),
                              model(pb::Message::kModelFieldNumber),
                              part(pb::Message::kEnlistFieldNumber, kEnlist),
                              part(pb::Message::kPlacementFieldNumber, kPlacement),
                              part(pb::Message::kStatusFieldNumber, kStatus),
                              part(pb::Message::kManifestFieldNumber, kManifest),
                              part(pb::Message::kRejoinFieldNumber, kText),
                              part(pb::Message::kHaltFieldNumber, kHalt),
                              part(pb::Message::kNoticeFieldNumber, kText),
                              part(pb::Message::kRecallFieldNumber, kText),
                              part(pb::Message::kStopFieldNumber, kText),
                              part(pb::Message::kDrainFieldNumber, kText),
                              part(pb::Message::kChangeFieldNumber, kChange)};
constexpr Field kRecord[] = {part(pb::Record::kManifestFieldNumber, kManifest),
                             part(pb::Record::kRoundClosedFieldNumber, kRoundClosed),
                             part(pb::Record::kStatusFieldNumber, kStatus),
                             part(pb::Record::kStandingsFieldNumber, kStandings),
                             part(pb::Record::kBookmarkFieldNumber, kBookmark)};

// ---- The walk

[[noreturn]] void not_protobuf() { fail("a malformed frame: its control part is not Protobuf"); }

std::size_t count_in(std::string_view value, Packing packing) {
  switch (packing) {
    case Packing::none: break;
    case Packing::varints: return std::ranges::count_if(value, [](char c) { return !(c & 0x80); });
    case Packing::fixed64: return value.size() / sizeof(std::uint64_t);
  }
  return 1;
}

class Walk {
 public:
  void through(std::string_view message, std::span<const Field> fields) {
    google::protobuf::io::CodedInputStream in(reinterpret_cast<const std::uint8_t*>(message.data()),
                                              static_cast<int>(message.size()));
    std::array<std::size_t, std::size(kMessage)> counts{};  // No table is longer.
    while (const std::uint32_t tag = in.ReadTag()) {
      const auto field = std::ranges::find(fields, Wire::GetTagFieldNumber(tag), &Field::number);
      const bool sized = Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
      const std::string_view value = sized ? take_value(in, message) : std::string_view();
      if (!sized && !Wire::SkipField(&in, tag)) not_protobuf();
      if (field == fields.end()) continue;

      std::size_t& count = field->in_all ? in_all_[&*field] : counts.at(field - fields.begin());
      count += sized ? count_in(value, field->packing) : 1;
      check(*field, count, value.size());
      if (!field->inner.empty()) through(value, field->inner);
    }
    if (!in.ConsumedEntireMessage()) not_protobuf();
  }

 private:
  static std::string_view take_value(google::protobuf::io::CodedInputStream& in,
                                     std::string_view message) {
    int size = 0;
    if (!in.ReadVarintSizeAsInt(&size) || !in.Skip(size)) not_protobuf();
    return message.substr(in.CurrentPosition() - size, size);
  }

  static void check(const Field& field, std::size_t count, std::size_t bytes) {
    // Protobuf would merge the two, and their lists with them.
    if (count > 1 && field.many.empty()) fail("a malformed frame: it gives {} twice", field.one);
    if (count > field.most) {
      fail("an oversized frame: it has more than the limit of {} {}", field.most, field.many);
    }
    if (bytes > field.most_bytes) {
      fail("an oversized frame: {} has {} bytes, and the limit is {}", field.one, bytes,
           field.most_bytes);
    }
  }

  std::map<const Field*, std::size_t> in_all_;
};

}  // namespace
}  // namespace limits

void check_limits(Medium medium, std::string_view control) {
  using Fields = std::span<const limits::Field>;
  limits::Walk().through(
      control, medium == Medium::wire ? Fields(limits::kMessage) : Fields(limits::kRecord));
}

std::string cut_to_fit(std::string_view text) {
  constexpr std::string_view kMark = "...";
  if (text.size() <= kMaxReasonBytes) return std::string(text);
  std::size_t end = kMaxReasonBytes - kMark.size();
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a character.
  return std::string(text.substr(0, end)).append(kMark);
}

}  // namespace farsync
