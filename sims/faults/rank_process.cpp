#include "sims/faults/rank_process.h"

#include "compression/codec.h"

namespace farsync::sims::faults {

RankProcess& RankProcess::start(Site& site, Options options) {
  return *site.ranks.emplace_back(new RankProcess(site, std::move(options)));
}

RankProcess::RankProcess(Site& site, Options options)
    : Process(site.stage, fmt::format("{}/{}#{}", site.name, options.rank, site.ranks.size())),
      site_(site),
      options_(std::move(options)),
      address_(std::to_string(site.ranks.size())),
      client_(site.network, *this, site.route, {{}, Role::rank, site.name},
              {[this](Message message) {
                 if (const auto* failure = std::get_if<Failure>(&message)) fail(failure->reason);
                 handle(rank::Received{std::move(message)});
               },
               [this](const std::string& reason) { handle(rank::Lost{reason}); },
               [this] {
                 handle(rank::Reconnected{});
                 reported_.reset();
               }}) {
  stage_.note(name(), "starts, as one of {}", options_.ranks);
  request(Request::opening, rank::Opening{Token{stage_.random.bits() | 1}, options_.incarnation});
}

// ---- Beside the trainer

void RankProcess::handle(rank::Event event) try {
  if (over_) return;
  for (rank::Effect& effect : machine_.handle(stage_.clock.now(), std::move(event))) {
    perform_beside(effect);
  }
} catch (const Error& error) {
  broke_down_ = true;
  fail(error.what());
}

void RankProcess::perform_beside(rank::Effect& effect) {
  if (auto* send = std::get_if<rank::Send>(&effect)) {
    client_.send(std::move(send->message));
  } else if (std::holds_alternative<rank::Reconnect>(effect)) {
    client_.reconnect("its region joins again");
  } else if (std::holds_alternative<rank::HangUp>(effect)) {
    client_.close();
  } else if (const auto* job = std::get_if<rank::Pack>(&effect)) {
    after(stage_.delay(200ms), [this, job = *job] {
      handle(rank::Packed{job.round, job.chunk, pack(job.codec, job.codes.bytes())});
    });
  } else if (const auto* job = std::get_if<rank::Unpack>(&effect)) {
    after(stage_.delay(200ms), [this, job = *job] {
      handle(rank::Unpacked{job.round, job.chunk, unpack(job.codec, job.blocks, job.packed)});
    });
  } else {
    work_.push_back(std::move(effect));
    after(stage_.delay(20ms), [this] { take_work(); });
  }
}

void RankProcess::beat() {
  if (!running() || over_) return;
  if (const Process* lost = team_ != nullptr ? team_->lost_member(options_.rank) : nullptr) {
    if (stage_.chance(0.2)) return fail("its collectives have lost " + lost->name());
  }
  if (!machine_.seated()) return handle(rank::Tick{});
  if (options_.rank == 0 && ballot_ != nullptr && std::exchange(reported_, step()) != step()) {
    client_.send(Report{step(), Step{site_.trainer.steps}});
  }
}

void RankProcess::terminate() {
  if (ballot_ == nullptr) return end(Ending::killed);
  run([this] { handle(rank::Draining{}); });
}

void RankProcess::fail(const std::string& reason) {
  if (std::exchange(over_, true)) return;
  stage_.note(name(), "fails: {}", reason);
  failure_ = reason;
  client_.close(Failure{reason});
  after(stage_.delay(2s), [this] { end(Ending::failed); });
}

void RankProcess::on_end(Ending how) {
  site_.network.abandon(*this, how);
  options_.on_exit(*this, how);
}

bool RankProcess::spoil_weights(float value) {
  if (ballot_ == nullptr || tensors_->digest() == 0) return false;
  tensors_->add_everywhere(Plane::weights, value);
  return true;
}

bool RankProcess::corrupt_anchor() {
  if (ballot_ == nullptr || tensors_->digest() == 0) return false;
  tensors_->add_everywhere(Plane::anchor, 1e-3F);
  return corrupted_ = true;
}

// ---- The trainer's requests

void RankProcess::request(Request kind, rank::Event event) {
  request_ = kind;
  asked_at_ = stage_.clock.now();
  handle(std::move(event));
}

void RankProcess::take_work() {
  const rank::Effect work = std::move(work_.front());
  work_.pop_front();
  if (over_) return;
  std::visit(
      [this](const auto& each) {
        if constexpr (requires { this->perform(each); }) this->perform(each);
      },
      work);
}

void RankProcess::perform(const rank::Resume& work) {
  if (request_ == Request::opening) return request(Request::meeting, rank::Meeting{address_});
  if (request_ == Request::meeting) return join();
  if (request_ == Request::finishing) {
    over_ = true;
    return end(Ending::ok);
  }
  if (request_ == Request::stepping) waited_ += stage_.clock.now() - asked_at_;
  progress_.step = work.step;
  next_due_ = machine_.next_due();
  train();
}

void RankProcess::perform(const rank::End& work) {
  stage_.note(name(), "ends: {}", work.why.what());
  over_ = true;
  client_.close();
  const bool ok = work.why.cause() == Error::Cause::stopped;
  if (!ok) failure_ = work.why.what();
  after(stage_.delay(2s), [this, ok] { end(ok ? Ending::ok : Ending::failed); });
}

void RankProcess::join() {
  const std::vector<std::string>& roster = machine_.roster().addresses;
  std::vector<const Process*> members;
  members.reserve(roster.size());
  for (const std::string& address : roster)
    members.push_back(site_.ranks[std::stoi(address)].get());
  team_ = &site_.teams.try_emplace(roster, stage_, std::move(members)).first->second;

  const Trainer& trainer = site_.trainer;
  const Welcome& welcome = machine_.welcome();
  tensors_.emplace(std::make_shared<Layout>(trainer.model, welcome.sync.fragments), options_.rank,
                   options_.ranks, trainer.first_weights);
  Collective& setting_up = come_to({"set up"});
  if (options_.rank == 0) setting_up.state = newest(welcome.run, Step{INT64_MAX});
  team_->wait(setting_up, *this, [this, &setting_up] {
    std::optional<rank::Place> saved;
    const SavedState* state = setting_up.state.get();
    if (state != nullptr && state->bookmark().ranks == options_.ranks &&
        (state->bookmark().holding.heir_of != Token{} || machine_.welcome().run == RunId{})) {
      brought_ = setting_up.state;
      corrupted_ = state->corrupted;
      saved = state->shares.at(options_.rank).first;
      tensors_->copy(Plane::anchor, state->shares.at(options_.rank).second);
    }
    request(Request::joining,
            rank::Joining{tensors_->layout(), {site_.trainer.model}, tensors_->digest(), saved});
  });
}

Collective& RankProcess::vote(std::string_view verb, const rank::Vote& vote) {
  Collective& ballot = come_to({verb, {step().number}});
  ballot.vote = ballot.vote.value_or(vote).with(vote);
  return ballot;
}

// The gradients' all-reduce comes after the vote, so every rank has cast that by the step's end.
void RankProcess::train() {
  const Trainer& trainer = site_.trainer;
  ballot_ = &vote("vote", machine_.vote());
  if (step() >= Step{trainer.steps}) {
    return team_->wait(come_to({"finish", {step().number}}), *this,
                       [this] { request(Request::finishing, rank::Finishing{progress_}); });
  }
  after(trainer.step_time, [this, &trainer] {
    if (trainer.crashes) return end(Ending::killed);
    if (over_) return;
    team_->wait(come_to({"step", {step().number}}), *this, [this, &trainer] {
      if (over_) return;
      progress_ = {step() + 1, progress_.samples + trainer.samples_per_step, trainer.counts_steps};
      if (options_.rank == 0) site_.auditor.trained(site_.index, trainer.samples_per_step);
      optimizer_ = 0.5F * optimizer_ + 0.125F * static_cast<float>(step().number % 5 - 2);
      tensors_->train(step().number * kMaxRegions + site_.index, optimizer_);
      if (step() < next_due_ && !ballot_->vote->urgent()) return train();
      request(Request::stepping, rank::Stepped{progress_, ballot_->vote});
    });
  });
}

// ---- The trainer's work

void RankProcess::answer(Collective& collective, rank::Event event) {
  team_->wait(collective, *this, [this, event = std::move(event)] { handle(event); });
}

void RankProcess::check_anchor(Collective& collective, Round round) {
  collective.anchor += tensors_->digest();
  collective.corrupted |= corrupted_;
  if (collective.missing > 0 || collective.corrupted) return;
  site_.auditor.holds(name(), round, collective.anchor);
}

void RankProcess::perform(const rank::Gather& /*work*/) {
  answer(come_to({"gather"}), rank::Gathered{tensors_->upload()});
}

void RankProcess::perform(const rank::Install& work) {
  tensors_->install(work.values);
  if (!work.values.empty()) {
    corrupted_ = false;
    diary_.emplace_back("download");
  }
  answer(come_to({"install"}), rank::Installed{tensors_->digest()});
}

void RankProcess::perform(const rank::Quantise& work) {
  const Call& call = work.call;
  diary_.push_back(fmt::format("step {}: offer {}", step(), call.round));
  Collective& offer = come_to({"offer", {call.round.number, static_cast<int>(call.sync.codec)}});
  const rank::Chunks codes = tensors_->quantise(call);
  site_.auditor.quantised(site_.index, call.round, &offer, codes);
  answer(offer, rank::Quantised{codes});
}

void RankProcess::perform(const rank::Adopt& work) {
  const Round round = work.call.round;
  const int way = work.keeps_work ? 1 : work.offered ? 2 : work.call.sync.mix == 0 ? 3 : 0;
  diary_.push_back(fmt::format("step {}: {} {}", step(), way == 1 ? "add" : "adopt", round));
  stage_.note(name(), "{}", diary_.back());
  if (work.keeps_work) ++stage_.reached["a region keeps the work that missed a round"];
  const Digest digest = tensors_->adopt(work);
  Collective& adoption = come_to({"adopt", {round.number, way}});
  check_anchor(adoption, round);
  if (!site_.trainer.digests_late) return answer(adoption, rank::Adopted{digest});
  answer(adoption, rank::Adopted{});
  after(stage_.delay(200ms), [=, this] { handle(rank::Digested{round, digest}); });
}

void RankProcess::perform(const rank::Pool& work) {
  Collective& ballot = vote("pool", work.vote);
  team_->wait(ballot, *this, [this, &ballot] { handle(rank::Pooled{*ballot.vote}); });
}

void RankProcess::perform(const rank::Reset& /*work*/) {
  diary_.emplace_back("reset");
  optimizer_ = 0;
  handle(rank::Done{});
}

// ---- Saved states, chosen as region_agent/saves.cpp chooses them

std::shared_ptr<SavedState> RankProcess::newest(RunId run, Step not_after) const {
  if (run == RunId{} && !site_.states.empty()) run = site_.states.back()->bookmark().holding.run;
  std::shared_ptr<SavedState> best;
  for (const auto& state : site_.states) {
    const HeldAnchor& holding = state->bookmark().holding;
    if (holding.run != run || holding.step > not_after) continue;
    if (!best || holding.round >= best->bookmark().holding.round) best = state;
  }
  return best;
}

void RankProcess::perform(const rank::Restore& work) {
  progress_.step = work.step;
  const auto state = work.exactly ? brought_ : newest(machine_.terms().run, work.step);
  if (state) optimizer_ = state->optimizer;
  if (state && !work.exactly) ++stage_.reached["a restarted region loads its optimizer"];
  if (work.exactly) {
    for (const Plane plane : {Plane::weights, Plane::residual, Plane::next_residual}) {
      tensors_->copy(plane, state->shares.at(options_.rank).second);
    }
  }
  answer(come_to({"restore", {work.step.number, work.exactly}}), rank::Done{});
}

void RankProcess::perform(const rank::Save& work) {
  const Bookmark& bookmark = work.place.bookmark;
  progress_.step = bookmark.step;
  if (options_.rank == 0 && machine_.seated()) client_.send(Report{step(), {site_.trainer.steps}});
  stage_.note(name(), "saves at step {}, round {}", step(), bookmark.holding.round);
  Collective& saving = come_to(
      {"save",
       {step().number, bookmark.holding.round.number, bookmark.holding.heir_of != Token{}}});
  if (!saving.state) saving.state = std::make_shared<SavedState>(SavedState{optimizer_});
  saving.state->corrupted |= corrupted_;
  saving.state->shares.emplace(options_.rank, std::pair(work.place, *tensors_));
  if (saving.missing == 0 && site_.trainer.saves) {
    site_.states.push_back(saving.state);
    if (std::ssize(site_.states) > machine_.welcome().keep) site_.states.pop_front();
  }
  answer(saving, rank::Done{});
}

}  // namespace farsync::sims::faults
