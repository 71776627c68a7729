#include "region_agent/saves.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "store/catalogue.h"
#include "store/record_file.h"

namespace farsync {
namespace {

namespace fs = std::filesystem;

constexpr char kBookmarkName[] = "bookmark.bin";
constexpr char kTrainerName[] = "trainer";
constexpr std::string_view kPrefix = "state-";

constexpr std::pair<Plane, Share::Store> kResiduals[] = {
    {Plane::residual, Share::Store::residual}, {Plane::next_residual, Share::Store::next_residual}};

std::string share_name(int rank) { return fmt::format("rank-{}.bin", rank); }

// Zero for a name that is not that of a state, whole or not.
std::int64_t number_in(std::string_view name) {
  std::int64_t number = 0;
  if (name.starts_with(kPrefix)) std::from_chars(name.begin() + kPrefix.size(), name.end(), number);
  return number;
}

Bookmark read_bookmark(const fs::path& directory) {
  return RecordReader(*open_disk(directory), kBookmarkName).first<Bookmark>();
}

struct SavedShare {
  std::map<Plane, rank::Chunks> planes;
  std::map<Round, rank::Chunks> offers;
};

SavedShare read_share(const fs::path& directory, int rank) {
  SavedShare share;
  RecordReader file(*open_disk(directory), share_name(rank));
  while (const std::optional<Record> record = file.next_of_whole()) {
    if (const auto* values = std::get_if<StateChunk>(&*record)) {
      share.planes[values->plane][values->chunk] = values->payload;
    } else if (const auto* offer = std::get_if<LoggedOffer>(&*record)) {
      share.offers[offer->round][offer->chunk] = offer->payload;
    } else {
      file.damaged("that record does not belong in a saved state");
    }
  }
  return share;
}

}  // namespace

// ---- Agreeing

void Saves::everywhere(const std::function<void()>& work) {
  std::optional<std::string> failure;
  try {
    work();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  std::int64_t first = failure ? options_.rank : options_.ranks;
  collectives_.all_reduce({&first, 1, DType::i64}, Reduction::min, Timing::blocking).wait();
  if (first == options_.ranks) return;

  std::array<char, 1024> reason{};
  if (failure) failure->copy(reason.data(), reason.size() - 1);
  collectives_
      .broadcast({reason.data(), reason.size(), DType::u8}, static_cast<int>(first),
                 Timing::blocking)
      .wait();
  fail("{}", reason.data());
}

// Shared storage may show its ranks different listings for a while.
std::string Saves::from_rank_0(const std::function<std::string()>& find) {
  std::array<char, 256> name{};
  everywhere([&] {
    if (options_.rank == 0) find().copy(name.data(), name.size() - 1);
  });
  collectives_.broadcast({name.data(), name.size(), DType::u8}, 0, Timing::blocking).wait();
  return name.data();
}

// ---- Loading

Saves::Listing Saves::list() const {
  Listing found;
  for (const std::string& name : open_disk(options_.directory)->list()) {
    if (number_in(name) == 0 || name.ends_with(kDraftSuffix)) continue;
    try {
      found.entries.push_back({number_in(name), name, read_bookmark(options_.directory / name)});
    } catch (const Error& error) {
      found.damaged.emplace(number_in(name), error);
    }
  }
  std::ranges::sort(found.entries, {}, &Entry::number);
  return found;
}

// Ranks that were cut off may save long after their successors did, so the round comes first.
std::optional<Saves::Entry> Saves::newest(RunId run, Step not_after) {
  const std::string name = from_rank_0([&] {
    const auto [entries, damaged] = list();
    if (run == RunId{} && !entries.empty()) run = entries.back().bookmark.holding.run;
    const Entry* best = nullptr;
    for (const Entry& entry : entries) {
      const HeldAnchor& holding = entry.bookmark.holding;
      if (holding.run != run || holding.step > not_after) continue;
      if (best == nullptr || holding.round >= best->bookmark.holding.round) best = &entry;
    }
    // One that was saved later might have been the one to take.
    const auto later = damaged.upper_bound(best != nullptr ? best->number : 0);
    if (later != damaged.end()) throw Error(later->second);
    return best != nullptr ? best->name : "";
  });
  if (name.empty()) return std::nullopt;
  if (!fs::exists(options_.directory / name)) {
    fail(
        "rank 0 has the saved state {} and rank {} has not: a region's nodes must share its "
        "`state_dir`",
        (options_.directory / name).string(), options_.rank);
  }
  return Entry{number_in(name), name, read_bookmark(options_.directory / name)};
}

std::optional<rank::Place> Saves::bring(RunId run) {
  const std::optional<Entry> entry = newest(run, Step{INT64_MAX});
  if (!entry || entry->bookmark.ranks != options_.ranks) return std::nullopt;
  if (entry->bookmark.holding.heir_of == Token{} && run != RunId{}) return std::nullopt;

  brought_ = entry;
  SavedShare saved = read_share(options_.directory / entry->name, options_.rank);
  try {
    share_.write(Share::Store::anchor, saved.planes[Plane::anchor]);
  } catch (const Error& error) {
    fail("the model is not the one that was saved in {}: {}",
         (options_.directory / entry->name).string(), error.what());
  }
  return rank::Place{entry->bookmark, std::move(saved.offers)};
}

bool Saves::restore(RunId run, const rank::Restore& work) {
  const std::optional<Entry> entry = work.exactly ? brought_ : newest(run, work.step);
  if (!entry) return false;
  const fs::path directory = options_.directory / entry->name;
  if (work.exactly) {
    SavedShare saved = read_share(directory, options_.rank);
    share_.write_weights(saved.planes[Plane::weights]);
    for (const auto& [plane, store] : kResiduals) share_.write(store, saved.planes[plane]);
  }
  if (!hooks_.load || !fs::exists(directory / kTrainerName)) return false;
  try {
    hooks_.load(
        {directory / kTrainerName, entry->bookmark.step, entry->bookmark.ranks, work.exactly});
  } catch (const Error& error) {
    fail("cannot load the trainer's state from {}: {}", directory.string(), error.what());
  }
  return true;
}

// ---- Saving

void Saves::save(const rank::Save& work) {
  const rank::Place& place = work.place;
  const std::string name = from_rank_0([&] {
    std::int64_t last = 0;
    for (const std::string& each : open_disk(options_.directory)->list()) {
      last = std::max(last, number_in(each));
    }
    std::string next = fmt::format("{}{:06}-step-{}{}", kPrefix, last + 1, place.bookmark.step,
                                   work.milestone ? kMilestoneSuffix : "");
    const fs::path draft = options_.directory / (next + std::string(kDraftSuffix));
    fs::create_directories(hooks_.save ? draft / kTrainerName : draft);
    return next;
  });
  const fs::path draft = options_.directory / (name + std::string(kDraftSuffix));
  try {
    write(draft, place);
    everywhere([&] {
      if (options_.rank == 0) commit(name, place.bookmark);
    });
  } catch (const Error&) {
    std::error_code ignored;
    if (options_.rank == 0) fs::remove_all(draft, ignored);
    throw;
  }
}

// The collective parts come outside of what may fail in one rank alone.
void Saves::write(const fs::path& directory, const rank::Place& place) {
  const bool leaving = place.bookmark.holding.heir_of != Token{};
  const rank::Chunks weights = leaving ? share_.read_weights() : rank::Chunks{};
  everywhere([&] {
    const std::unique_ptr<Disk> disk = open_disk(directory);
    WholeFileWriter file(*disk, share_name(options_.rank));
    const auto append = [&](Plane plane, Share::Store store) {
      share_.read(store, [&](std::size_t chunk, const Payload& values) {
        file.append(StateChunk{plane, chunk, values});
      });
    };
    for (const auto& [chunk, values] : weights) {
      file.append(StateChunk{Plane::weights, chunk, values});
    }
    append(Plane::anchor, Share::Store::anchor);
    for (const auto& [plane, store] : kResiduals) {
      if (leaving) append(plane, store);
    }
    for (const auto& [round, chunks] : place.offers) {
      for (const auto& [chunk, packed] : chunks) file.append(LoggedOffer{round, 0, chunk, packed});
    }
    file.commit();
  });
  if (!hooks_.save) return;
  everywhere([&] {
    hooks_.save({directory / kTrainerName, place.bookmark.step, options_.ranks, leaving});
  });
}

// The states of other runs are not this one's to remove, and a damaged one may be another run's.
void Saves::commit(const std::string& name, const Bookmark& bookmark) const {
  const std::string draft = name + std::string(kDraftSuffix);
  const std::unique_ptr<Disk> inside = open_disk(options_.directory / draft);
  WholeFileWriter file(*inside, kBookmarkName);
  file.append(bookmark);
  file.commit();
  const std::unique_ptr<Disk> disk = open_disk(options_.directory);
  disk->rename(draft, name);

  std::vector<Entry> entries = list().entries;
  std::erase_if(entries, [&](const Entry& entry) {
    return entry.bookmark.holding.run != bookmark.holding.run;
  });
  for (std::size_t i = 0; i + options_.keep < entries.size(); ++i) {
    if (is_milestone(entries[i].name)) continue;
    disk->rename(entries[i].name, entries[i].name + std::string(kDraftSuffix));
  }
  std::error_code ignored;
  for (const std::string& each : disk->list()) {
    if (number_in(each) > 0 && number_in(each) < number_in(name) && each.ends_with(kDraftSuffix)) {
      fs::remove_all(options_.directory / each, ignored);
    }
  }
}

}  // namespace farsync
