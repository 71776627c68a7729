#include "tests/rounds/world.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace farsync::test {
namespace {

namespace c = coordinator;

constexpr std::uint64_t kDiskLane = 1;

Payload wrap(Digest value) { return Payload::copy_of(std::as_bytes(std::span(&value, 1))); }

Digest unwrap(const Payload& payload) {
  Digest value = 0;
  std::memcpy(&value, payload.bytes().data(), payload.size());
  return value;
}

Digest sum(const std::map<std::size_t, Digest>& anchor, std::span<const Chunk> chunks) {
  Digest total = 0;
  for (const auto& [chunk, value] : anchor) total += contains(chunks, chunk) ? value : 0;
  return total;
}

std::uint64_t lane_of(PeerId peer, bool up, const Message& message) {
  const bool striped = std::visit(
      [](const auto& body) {
        return requires { body.payload; };
      },
      message);
  return striped ? 0 : 2 + 2 * static_cast<std::uint64_t>(peer) + (up ? 1 : 0);
}

RunFile run_file(const SyncSettings& sync, std::size_t regions) {
  RunFile run{.sync = sync};
  for (std::size_t i = 0; i < regions; ++i) run.regions.push_back({fmt::format("r{}", i)});
  return run;
}

}  // namespace

World::World(const SyncSettings& sync, const std::vector<Trainer>& trainers, std::uint64_t seed,
             int absent)
    : sync_(sync), random_(seed), coordinator_(run_file(sync, trainers.size() + absent)) {
  tell(c::Tick{});
  for (std::size_t i = 0; i < trainers.size(); ++i) add(fmt::format("r{}", i), trainers[i]);
}

void World::add(const std::string& region, const Trainer& trainer) {
  for (int number = 0; number < trainer.ranks; ++number) {
    ranks.push_back(
        {{PeerId{ranks.size()}, Role::rank, region}, trainer, number, {number, trainer.ranks}});
    resume(ranks.back());
  }
}

void World::later(std::uint64_t lane, std::function<void()> task) {
  pending_.emplace_back(lane, std::move(task));
}

void World::run(const std::function<bool()>& until) {
  while (!pending_.empty() && !until()) {
    auto next = pending_.begin() + static_cast<std::ptrdiff_t>(random_.below(pending_.size()));
    if (const std::uint64_t lane = next->first; lane != 0) {
      next = std::ranges::find_if(pending_, [&](const auto& each) { return each.first == lane; });
    }
    const std::function<void()> task = std::move(next->second);
    pending_.erase(next);
    task();
  }
}

void World::pass(Seconds time) {
  now_ += time;
  tell(c::Tick{});
  run();
}

void World::tell(c::Event event) {
  tamper(event);
  for (const c::Effect& effect : coordinator_.handle(now_, std::move(event))) perform(effect);
}

void World::send_down(PeerId peer, const Message& message) {
  if (const auto* chunk = std::get_if<UpdateChunk>(&message)) REQUIRE(chunk->round <= stored_);
  if (const auto* update = std::get_if<Update>(&message)) REQUIRE(update->round <= stored_);
  const auto index = static_cast<std::size_t>(peer);
  if (index >= ranks.size()) return;
  later(lane_of(peer, false, message), [=, this] { tell(ranks[index], rank::Received{message}); });
}

void World::perform(const c::Effect& effect) {
  const auto answer = [this](const c::Event& event) { later(0, [=, this] { tell(event); }); };
  if (const auto* send = std::get_if<c::Send>(&effect)) {
    send_down(send->peer, send->message);
  } else if (const auto* dismiss = std::get_if<c::Dismiss>(&effect)) {
    send_down(dismiss->peer, dismiss->last_words);
  } else if (const auto* load = std::get_if<c::Load>(&effect)) {
    answer(
        c::Loaded{load->values.chunk, anchor_[load->values.chunk] = unwrap(load->values.payload)});
  } else if (const auto* download = std::get_if<c::SendAnchor>(&effect)) {
    for (const auto chunk : download->chunks)
      send_down(download->peer, AnchorChunk{chunk, wrap(anchor_[chunk])});
  } else if (const auto* unpack = std::get_if<c::Unpack>(&effect)) {
    answer(c::Unpacked{unpack->offer, unpack->offer.payload});
  } else if (const auto* store = std::get_if<c::Store>(&effect)) {
    if (const auto* round = std::get_if<RoundClosed>(&store->record)) closed.push_back(*round);
  } else if (const auto* sync = std::get_if<c::Sync>(&effect); sync != nullptr && !disk_stalled) {
    later(kDiskLane, [this, round = sync->round] { tell(c::Stored{stored_ = round}); });
  } else if (const auto* merge = std::get_if<c::Merge>(&effect)) {
    Digest update = 0;
    for (std::size_t i = 0; i < merge->codes.size(); ++i) {
      update = scramble(update + unwrap(merge->codes[i]) * merge->round->samples[i]);
    }
    answer(c::Merged{merge->chunk, wrap(update), anchor_[merge->chunk] += update});
  } else if (const auto* announce = std::get_if<c::Announce>(&effect)) {
    announcements.push_back(announce->text);
  }
}

void World::tell(Rank& rank, rank::Event event) {
  if (!rank.failure.empty()) return;
  try {
    for (const rank::Effect& effect : rank.machine.handle(now_, std::move(event)))
      perform(rank, effect);
  } catch (const Error& error) {
    rank.failure = error.what();
    perform(rank, rank::Send{Failure{rank.failure}});
  }
}

void World::perform(Rank& rank, const rank::Effect& effect) {
  const auto answer = [&](const rank::Event& event) {
    later(0, [=, this, &rank] { tell(rank, event); });
  };
  const auto note = [&](std::string_view verb, const Call& call) {
    rank.transcript.push_back(fmt::format("step {}: {} {}", rank.progress.step, verb, call.round));
  };
  if (const auto* send = std::get_if<rank::Send>(&effect)) {
    later(lane_of(rank.peer.id, true, send->message),
          [this, received = c::Received{rank.peer, send->message}] { tell(received); });
  } else if (std::holds_alternative<rank::SendAnchor>(effect)) {
    for (const auto& [chunk, value] : rank.anchor)
      perform(rank, rank::Send{AnchorChunk{chunk, wrap(value)}});
  } else if (const auto* install = std::get_if<rank::Install>(&effect)) {
    for (const auto& [chunk, value] : install->values) rank.anchor[chunk] = unwrap(value);
    rank.chunks_downloaded += install->values.size();
    answer(rank::Installed{sum(rank.anchor, rank.layout->chunks())});
  } else if (const auto* quantise = std::get_if<rank::Quantise>(&effect)) {
    note("offer", quantise->call);
    rank::Quantised result;
    for (const auto& [chunk, value] : rank.anchor) {
      if (!contains(rank.layout->fragment(quantise->call.fragment), chunk)) continue;
      result.codes[chunk] = wrap(scramble(value + rank.progress.step.number));
    }
    answer(result);
  } else if (const auto* adopt = std::get_if<rank::Adopt>(&effect)) {
    note("adopt", adopt->call);
    for (const auto& [chunk, update] : adopt->codes) rank.anchor[chunk] += unwrap(update);
    answer(rank::Adopted{sum(rank.anchor, rank.layout->fragment(adopt->call.fragment))});
  } else if (const auto* pack = std::get_if<rank::Pack>(&effect)) {
    answer(rank::Packed{pack->round, pack->chunk, pack->codes});
  } else if (const auto* unpack = std::get_if<rank::Unpack>(&effect)) {
    answer(rank::Unpacked{unpack->round, unpack->chunk, unpack->packed});
  } else {
    later(0, [this, &rank] { resume(rank); });
  }
}

// The trainer: it makes its next request.
void World::resume(Rank& rank) {
  const Trainer& trainer = rank.trainer;
  const int request = rank.requests++;
  if (request == 0) return tell(rank, rank::Opening{});
  if (request == 1) return tell(rank, rank::Meeting{});
  if (request == 2) {
    rank.layout = std::make_shared<Layout>(trainer.model, sync_.fragments);
    for (const auto chunk : owned_by(rank.layout->synchronised(), rank.number, trainer.ranks)) {
      rank.anchor[chunk] = scramble(trainer.first_weights * 1000 + chunk);
    }
    return tell(
        rank, rank::Joining{rank.layout, {trainer.model}, sum(rank.anchor, rank.layout->chunks())});
  }
  while (rank.progress.step < Step{trainer.steps}) {
    rank.progress = {rank.progress.step + 1, rank.progress.samples + trainer.samples_per_step,
                     trainer.counts_steps};
    if (rank.progress.step >= rank.machine.next_due())
      return tell(rank, rank::Stepped{rank.progress});
  }
  if (trainer.finishes && !rank.machine.finished()) tell(rank, rank::Finishing{rank.progress});
}

}  // namespace farsync::test
