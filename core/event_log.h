// The event log: what happened in a run and when, as lines of JSON. Real and simulated runs write
// the same one. Timelines, reports and the tuner read it; recovery never does, so it is not synced.
//
// Every instant is in seconds on the run's clock, which starts with the first coordinator and
// stands still while there is none. Bytes are those of chunks, without their frames.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/descriptor.h"
#include "core/time.h"

namespace farsync::events {

inline constexpr char kFileName[] = "events.jsonl";
inline constexpr int kVersion = 1;

// A coordinator has started, or started again.
struct Started {
  std::string name;
  bool simulated = false;
  std::vector<std::string> regions;
  int version = kVersion;
};

struct Model {
  std::int64_t parameters = 0;
};

// One region's offer, as it reached the coordinator.
struct Upload {
  std::string region;
  Seconds began{}, ended{};  // When word of it came, and its last chunk.
  std::uint64_t bytes = 0;
};

// A round has been merged. A long run logs only some of its rounds.
struct Exchange {
  Round round;
  int fragment = 0;
  Step step;
  std::string codec, codec_down;  // With their rates, as `label_of` gives them.
  std::int64_t values = 0;        // In the fragment, without padding.
  std::vector<Upload> uploads;
  Seconds closed{}, stored{};
  Seconds sending{}, merged{};  // When the update's first chunk was ready, and its last.
  std::uint64_t bytes = 0;      // Of the update, for one region.
};

// One of the logged rounds, as a region's rank 0 went through it.
struct Adoption {
  std::string region;
  Round round;
  Seconds offering{}, offered{};  // The trainer's pass that quantises.
  Seconds arrived{};              // The whole update is here.
  Seconds needed{};               // The trainer waits from here until `adopting`.
  Seconds adopting{}, adopted{};
};

// How far a region has got. Its steps take (elapsed − waited) / steps_made each.
struct Progress {
  std::string region;
  Step step;
  Seconds elapsed{}, waited{};
  std::uint64_t bytes_up = 0, bytes_down = 0;  // So far, anchors included.
  std::optional<Seconds> rtt;                  // As measured on joining.
  std::map<std::string, double> metrics;       // NaN for any that is not finite.
  std::int64_t steps_made = 0;                 // By this region, which may have joined late.
};

struct Announcement {
  std::string text;
  bool warning = false;
};

struct Ended {
  std::string state, reason;
};

// How far the regions had moved in one of the logged rounds, as a root mean square for each trained
// value of its fragment. It is estimated from a sample of the offers that counted.
struct Drift {
  Round round;
  int fragment = 0;
  std::map<std::string, double> from_anchor, from_others;  // By region.
};

struct Entry {
  using What =
      std::variant<Started, Model, Exchange, Adoption, Progress, Announcement, Ended, Drift>;

  Seconds time{};
  What what;
};

// With its newline. Times are rounded to microseconds.
std::string to_line(const Entry& entry);

struct Log {
  std::vector<Entry> entries;
  std::size_t damaged_lines = 0;  // They are skipped. A last line that is cut short is not one.
};

// Skips kinds and keys that it does not know, and refuses a later version.
Log parse(std::string_view text, std::string_view source);

// Refuses a directory that has no event log.
Log read(const std::filesystem::path& directory);

// Hands over what `read` would return, one entry at a time, and gives the number of damaged lines.
std::size_t scan(const std::filesystem::path& directory, const std::function<void(Entry&&)>& take);

// Adds to a directory's log, or starts one. A last line that was cut short is dropped first.
class Writer {
 public:
  explicit Writer(const std::filesystem::path& directory);

  void append(std::string_view lines);

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace farsync::events
