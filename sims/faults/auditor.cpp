#include "sims/faults/auditor.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace farsync::sims::faults {

using namespace coordinator;

namespace {

// What the coordinator says, and the way of recovering that this shows.
constexpr std::pair<std::string_view, std::string_view> kSigns[] = {
    {"going on from round", "a coordinator replays its log"},
    {"is live again", "a dropped region is live again"},
    {"has resumed after", "a region resumes from its saved state"},
    {"is catching up", "a late region catches up"},
    {"has started again", "ranks are replaced while they seem alive"},
    {"goes back to the anchor", "a region is reset"},
    {"fetched the anchor again", "a rank with a wrong anchor fetches it again"},
    {"handed in its work", "a region is drained"},
    {"is set aside", "a node is set aside"},
    {"to take in another node", "a node is taken in again"},
    {"times in a row, the last", "a crash loop is ended"},
    {"it has been silent", "a silent region is dropped"},
    {"recovering the anchor", "the anchor is recovered from a region"},
    {"the run file now has", "a live run takes in a new region"}};

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

}  // namespace

void Auditor::started(const History* found) {
  latest_roster_ = latest_started_;
  if (found == nullptr) {
    if (!digests_.empty() && !gone_back_ && stored_ > digests_.begin()->first) {
      violated("the directory has lost the run, which had reached round {}", stored_);
    }
    if (!gone_back_) digests_.clear();
    return;
  }
  if (gone_back_ && !digests_.contains(found->round)) check_origin(*found);
  if (found->round < stored_) {
    violated("round {} was stored, and the run goes on from round {}", stored_, found->round);
  }
  check_digest(found->round, found->digests.whole());
  rounds.erase(rounds.upper_bound(found->round), rounds.end());
  written_ = stored_ = found->round;
  gone_back_ = directory_lost_ = false;
}

void Auditor::going_back(bool directory_lost) {
  gone_back_ = true;
  directory_lost_ |= directory_lost;
  latest_started_.clear();
}

void Auditor::check_origin(const History& history) {
  if (directory_lost_) {
    rounds.erase(rounds.upper_bound(history.round), rounds.end());
    const auto is_it = [&](const auto& each) { return each.second == history.digests.whole(); };
    if (history.round > Round{} && std::ranges::none_of(digests_, is_it)) {
      violated("the run is recovered with an anchor that it never had");
    }
    digests_.erase(digests_.lower_bound(history.round), digests_.end());
    written_ = stored_ = history.round;
  } else if (history.round < stored_) {
    violated("the run has gone back to round {}, and will use numbers again", history.round);
  }
}

void Auditor::see(const Event& event, const Effects& effects) {
  ++events_;
  if (const auto* received = std::get_if<Received>(&event)) {
    if (const auto* meet = std::get_if<Meet>(&received->message)) {
      claims_[received->peer.id] = {received->peer.region, meet->token};
    }
  }
  for (const Effect& effect : effects) {
    std::visit([this](const auto& each) { this->see(each); }, effect);
  }
}

void Auditor::see(const Send& effect) {
  const Message& message = effect.message;
  const auto* update = std::get_if<Update>(&message);
  const bool starts = std::holds_alternative<Start>(message);
  if (const auto* chunk = std::get_if<UpdateChunk>(&message)) {
    check_stored(chunk->round);
  } else if (std::holds_alternative<Rejoin>(message)) {
    ++stage_.reached["ranks join again without a restart"];
  } else if (std::holds_alternative<Roster>(message)) {
    const auto& [region, token] = claims_.at(effect.peer);
    latest_roster_[region] = roster_of_[token] = events_;
  } else if (starts || update != nullptr) {
    const auto& [region, token] = claims_.at(effect.peer);
    if (roster_of_[token] < latest_roster_[region]) {
      violated("ranks of region {} that have been replaced are still in the run", region);
    }
    if (starts) latest_started_[region] = roster_of_[token];
    gone_back_ = directory_lost_ = false;
  }
  if (update == nullptr) return;
  check_stored(update->round);
  check_digest(update->round, update->digest);
  if (update->schedule) ++stage_.reached["an update changes the settings"];
}

void Auditor::see(const Dismiss& effect) {
  const auto* failure = std::get_if<Failure>(&effect.last_words);
  if (failure != nullptr && contains(failure->reason, "has been replaced")) {
    ++stage_.reached["a replaced rank is fenced off"];
  }
}

void Auditor::see(const Merge& effect) {
  const Round round = effect.round->call.round;
  for (int region = 0; region < std::ssize(effect.codes); ++region) {
    if (effect.round->samples[region] == 0) continue;
    auto& candidates = offers_[{region, round}];
    std::erase_if(candidates, [&](const auto& offer) {
      const auto codes = offer.second.find(effect.chunk);
      return codes == offer.second.end() ||
             !std::ranges::equal(codes->second.bytes(), effect.codes[region].bytes());
    });
    if (candidates.empty()) violated("round {} merges no whole offer of region {}", round, region);
  }
}

void Auditor::see(const Store& effect) {
  if (const auto* merged = std::get_if<RoundMerged>(&effect.record)) {
    check_digest(merged->round, merged->digest);
  } else if (const auto* closed = std::get_if<RoundClosed>(&effect.record)) {
    if (closed->call.round <= stored_) violated("round {} is closed twice", closed->call.round);
  }
}

// The first anchor has no round behind it.
void Auditor::see(const TakeSnapshot& effect) {
  const History& history = *effect.history;
  if (!history.kept.empty()) return;
  if (gone_back_) check_origin(history);
  if (history.round == Round{}) digests_.clear();
  digests_[history.round] = history.digests.whole();
}

void Auditor::see(const Announce& effect) {
  stage_.note("coordinator", "says: {}", effect.text);
  announcements.push_back(effect.text);
  for (const auto& [sign, path] : kSigns) {
    if (contains(effect.text, sign)) ++stage_.reached[path];
  }
}

void Auditor::written(const Record& record) {
  if (const auto* closed = std::get_if<RoundClosed>(&record)) {
    written_ = closed->call.round;
    rounds[written_] = *closed;
  }
}

void Auditor::merged(std::span<const std::byte> anchor) const {
  for (float value = 0; !anchor.empty(); anchor = anchor.subspan(sizeof value)) {
    std::memcpy(&value, anchor.data(), sizeof value);
    if (!std::isfinite(value)) violated("the anchor holds {}", value);
  }
}

void Auditor::check_stored(Round round) const {
  if (round > stored_) violated("the update of round {} leaves before the round is on disk", round);
}

void Auditor::check_digest(Round round, Digest digest) {
  const Digest known = digests_.try_emplace(round, digest).first->second;
  if (known != digest) {
    violated("round {} has two anchors: {} and {}", round, to_hex(known), to_hex(digest));
  }
}

void Auditor::quantised(int region, Round round, const void* offer, const rank::Chunks& codes) {
  offers_[{region, round}][offer].insert(codes.begin(), codes.end());
}

void Auditor::holds(std::string_view who, Round round, Digest anchor) const {
  const auto known = digests_.find(round);
  if (known != digests_.end() && known->second != anchor) {
    violated("the region of {} does not hold the anchor of round {}", who, round);
  }
}

void Auditor::check_samples(int fragments, bool all_count) const {
  for (const auto& [region, trained] : trained_) {
    std::vector<std::int64_t> counted(fragments);
    for (const auto& [number, round] : rounds) {
      if (region < std::ssize(round.samples)) counted[round.call.fragment] += round.samples[region];
    }
    for (const std::int64_t count : counted) {
      if (count > trained || (all_count && count < trained)) {
        violated("region {} trained on {} samples, and a fragment counts {}", region, trained,
                 count);
      }
    }
  }
}

}  // namespace farsync::sims::faults
