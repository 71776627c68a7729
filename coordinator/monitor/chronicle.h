// What is worth showing of an event log, in a size that does not grow with the run. It takes each
// entry once, so a coordinator that reads its log again has the chronicle that the last one had.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>

#include "coordinator/monitor/series.h"
#include "core/event_log.h"

namespace farsync {

// Trainers choose their metrics' names, and may choose new ones for ever.
class MetricNames {
 public:
  static constexpr std::size_t kLimit = 32;

  // True of "loss", and of the first kLimit others that it is asked about.
  bool admits(const std::string& name);

 private:
  std::set<std::string> names_;
};

class Chronicle {
 public:
  static constexpr std::size_t kMaxPoints = 256, kMaxRounds = 6, kMaxNotes = 200;

  // Sums over a region's latest steps, in which older ones count for less.
  struct Pace {
    double steps = 0;
    Seconds elapsed{}, waited{};
  };

  // A region's latest drift in each fragment. Fragments differ in scale, so one round's would jump.
  struct Drift {
    std::map<int, double> by_fragment;
    Series series;
  };

  struct Region {
    events::Progress latest;
    Pace pace;
    Series speed, utilization, bytes;
    Series lag;  // From a round's first offer to the end of this region's.
    Drift from_anchor, from_others;
    std::map<std::string, Series> metrics;
  };

  struct RecentRound {
    events::Exchange exchange;
    std::map<std::string, events::Adoption> adoptions;
  };

  struct Note {
    Seconds time{};
    std::string text;
    bool fault = false;
  };

  void add(const events::Entry& entry);

  // An empty one, if the log has nothing about it.
  const Region& region(const std::string& name) const;

  std::int64_t entries = 0, starts = 0, faults = 0;
  Seconds now{};
  events::Started started;  // The latest.
  std::int64_t parameters = 0;
  std::optional<events::Ended> ended;  // Unless a coordinator has started since.

  Seconds round_interval{};  // The usual time from one round to the next, of late.
  Series round_duration;     // From its first offer to the end of its merge.
  std::deque<RecentRound> rounds;
  std::deque<Note> notes;  // Faults are the last to be forgotten.

 private:
  void take(const events::Started& event);
  void take(const events::Model& event) { parameters = event.parameters; }
  void take(const events::Exchange& event);
  void take(const events::Adoption& event);
  void take(const events::Progress& event);
  void take(const events::Announcement& event) { note(event.text, event.warning); }
  void take(const events::Ended& event);
  void take(const events::Drift& event);

  Region* find_or_add(const std::string& name);
  void add_pace(Region& region, const events::Progress& event) const;
  void add_drift(Drift& drift, int fragment, double distance) const;
  void plot(Series& series, double value) const;
  void note(std::string_view text, bool fault);

  std::map<std::string, Region> regions_;
  MetricNames metric_names_;
};

}  // namespace farsync
