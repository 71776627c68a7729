#include "region_agent/stepper.h"

namespace farsync {

Stepper::Stepper(const Options& options, Session& session, Collectives& collectives, Share& share,
                 const TrainerHooks& hooks, rank::Progress& progress)
    : options_(options),
      session_(session),
      share_(share),
      hooks_(hooks),
      progress_(progress),
      ballot_(collectives) {
  session.stage_with([&share](const Payload& codes) { return share.stage(codes); });
  if (options.state_dir.empty()) return;
  saves_.emplace(
      Saves::Options{options.state_dir, options.rank, options.ranks, session.welcome().keep},
      collectives, share, hooks);
}

// ---- Requests

void Stepper::join() {
  Model model = share_.describe();
  std::optional<rank::Place> saved = saves_ ? saves_->bring(session_.welcome().run) : std::nullopt;
  request(rank::Joining{share_.layout(), std::move(model), share_.digest(), std::move(saved)});
  vote();
}

bool Stepper::is_due(Step step) { return step >= next_due_ || ballot_.count()->urgent(); }

bool Stepper::step() {
  const bool due = is_due(progress_.step);
  if (due) request(rank::Stepped{progress_, ballot_.count()});
  vote();
  return due;
}

void Stepper::finish() {
  session_.report_now();
  ballot_.cast({}, progress_.step, Timing::blocking);  // Only to see that all ranks are here.
  ballot_.count();
  request(rank::Finishing{progress_});
}

// It has the whole of the next step to go round.
void Stepper::vote() {
  ballot_.cast(session_.inspect([](const rank::Machine& machine) { return machine.vote(); }),
               progress_.step, Timing::background);
}

void Stepper::request(rank::Event event) {
  session_.handle(std::move(event));
  while (true) {
    const rank::Effect work = session_.next_work();
    if (const auto* resume = std::get_if<rank::Resume>(&work)) {
      progress_.step = resume->step;
      break;
    }
    std::visit(
        [this](const auto& each) {
          if constexpr (requires { this->perform(each); }) this->perform(each);
        },
        work);
  }
  session_.inspect([this](const rank::Machine& machine) {
    next_due_ = machine.next_due();
    rejoins_ = machine.terms().rejoins;
  });
}

// ---- Work

void Stepper::perform(const rank::Gather& /*work*/) {
  rank::Gathered gathered;
  share_.upload([&](Message chunk) { gathered.chunks.push_back(std::move(chunk)); });
  session_.handle(std::move(gathered));
}

void Stepper::perform(const rank::Install& work) {
  share_.install(work.values);
  share_.forget_residuals();
  session_.report_now();  // With the last rounds, if this is the end.
  session_.handle(rank::Installed{share_.digest()});
}

void Stepper::perform(const rank::Quantise& work) {
  Share::Quantised offer = share_.quantise(work.call, [this](rank::Chunks codes) {
    session_.handle(rank::Quantised{.codes = std::move(codes), .more = true});
  });
  session_.handle(rank::Quantised{std::move(offer.codes)}, offer.ready);
}

// On a GPU the digest comes later, and the trainer does not wait for it.
void Stepper::perform(const rank::Adopt& work) {
  const Share::Digests digests = share_.adopt(work);
  if (digests.ready.is_trivial()) return session_.handle(rank::Adopted{digests.sum()});
  session_.handle(rank::Adopted{});
  session_.beside(
      [round = work.call.round, digests] {
        return rank::Digested{round, digests.sum()};
      },
      digests.ready);
}

void Stepper::perform(const rank::Pool& work) {
  ballot_.cast(work.vote, progress_.step, Timing::blocking);
  session_.handle(rank::Pooled{*ballot_.count()});
}

void Stepper::perform(const rank::Restore& work) {
  progress_.step = work.step;
  const RunId run =
      session_.inspect([](const rank::Machine& machine) { return machine.terms().run; });
  const bool restored = saves_ && saves_->restore(run, work);
  if (!restored && work.step > Step{}) {
    warn(fmt::format("it starts with a blank optimizer, since {}",
                     !saves_        ? "it has no `state_dir`"
                     : !hooks_.load ? "its trainer has no hook that loads one"
                                    : "it has no earlier saved state"));
  }
  session_.handle(rank::Done{});
}

// A region that trains on can do without one state, but not one that is leaving.
void Stepper::perform(const rank::Save& work) {
  const Bookmark& bookmark = work.place.bookmark;
  const bool leaving = bookmark.holding.heir_of != Token{};
  progress_.step = bookmark.step;
  if (leaving) session_.update_report([&](Report& report) { report.step = bookmark.step; });
  if (leaving) session_.report_now();
  try {
    if (saves_) saves_->save(work);
    if (!saves_ && leaving) warn("it has no `state_dir`, so it will resume from the anchor alone");
  } catch (const Error& error) {
    if (leaving || error.cause() == Error::Cause::interrupted) {
      throw Error(error.cause(), fmt::format("cannot save its state: {}", error.what()));
    }
    warn(fmt::format("cannot save its state: {}", error.what()));
  }
  session_.handle(rank::Done{});
}

void Stepper::perform(const rank::Reset& /*work*/) {
  if (hooks_.reset) {
    hooks_.reset();
  } else {
    warn(
        "its weights were reset and its optimizer was not, since its trainer has no hook for that");
  }
  session_.handle(rank::Done{});
}

void Stepper::perform(const rank::End& work) { session_.end(work.why); }

void Stepper::warn(const std::string& text) {
  if (options_.rank == 0) session_.handle(rank::Warning{text});
}

}  // namespace farsync
