// A region's saved states. Each is a directory under its `state_dir`: a bookmark, each rank's
// share, and whatever the trainer writes. One appears under its name only once it is whole.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "region_agent/collectives/collectives.h"
#include "region_agent/share.h"

namespace farsync {

// What the trainer is asked to do with its own state. Each may be empty, and throws if it fails.
struct TrainerHooks {
  struct State {
    std::filesystem::path directory;
    Step step;  // After which it was saved.
    int ranks = 1;
    bool exact = false;
  };

  std::function<void(const State&)> save, load;
  std::function<void()> reset;
};

// Every call is collective.
class Saves {
 public:
  struct Options {
    std::filesystem::path directory;
    int rank = 0, ranks = 1, keep = 1;
  };

  Saves(Options options, Collectives& collectives, Share& share, const TrainerHooks& hooks)
      : options_(std::move(options)), collectives_(collectives), share_(share), hooks_(hooks) {}

  // If the newest state of this run could be resumed, the share takes its anchor. With no run named
  // the coordinator is looking for an anchor, so the newest state of any will do.
  std::optional<rank::Place> bring(RunId run);

  // False if the trainer has been given no state.
  bool restore(RunId run, const rank::Restore& work);

  // If it fails in any rank it throws in all, and leaves the earlier states as they are.
  void save(const rank::Save& work);

 private:
  struct Entry {
    std::int64_t number = 0;
    std::string name;
    Bookmark bookmark;
  };

  struct Listing {
    std::vector<Entry> entries;             // Oldest first.
    std::map<std::int64_t, Error> damaged;  // Those whose bookmarks cannot be read, by number.
  };

  Listing list() const;
  std::optional<Entry> newest(RunId run, Step not_after);
  void write(const std::filesystem::path& directory, const rank::Place& place);
  void commit(const std::string& name, const Bookmark& bookmark) const;
  void everywhere(const std::function<void()>& work);
  std::string from_rank_0(const std::function<std::string()>& find);

  const Options options_;
  Collectives& collectives_;
  Share& share_;
  const TrainerHooks& hooks_;
  std::optional<Entry> brought_;
};

}  // namespace farsync
