#include "coordinator/coordinator.h"

#include <cmath>
#include <csignal>

#include "compression/codec.h"
#include "compression/kernels.h"
#include "coordinator/event_recorder.h"
#include "coordinator/likeness.h"
#include "coordinator/readers.h"
#include "core/error.h"
#include "core/random_id.h"
#include "core/signals.h"
#include "rounds/coordinator_machine.h"
#include "store/archive.h"
#include "store/inspect.h"
#include "store/replay.h"
#include "store/room.h"
#include "store/run_directory.h"
#include "wan/server.h"
#include "wan/stray_log.h"

namespace farsync {

using namespace coordinator;

namespace {

Status restarting(Status earlier) {
  if (earlier.state != RunState::joining) earlier.state = RunState::running;
  earlier.reason = "waiting for its regions to come back";
  return earlier;
}

}  // namespace

// The machine runs on the loop's thread. Kernels run on `workers_`, the log is written on `scribe_`
// and snapshots on `archivist_`, and what they find comes back to the loop as events.
class Coordinator::Driver {
 public:
  explicit Driver(Options options)
      : options_(std::move(options)),
        server_(loop_, {options_.listen, options_.security, options_.run.sync.timeout},
                {[this](const Peer& peer, Message message) { receive(peer, std::move(message)); },
                 [this](const Peer& peer, const std::string& why, bool silent) {
                   handle(Disconnected{peer, why, silent});
                 },
                 [this](const Endpoint& from, const std::string& why) {
                   note_stray(strays_, from, why);
                 },
                 [this](const Endpoint& from, const std::string& why) {
                   note_stray(refusals_, from, why);
                 }}) {
    log_.append(earlier_.regions.empty() ? status() : restarting(earlier_));
    directory_.publish_address(endpoint().text());
  }

  Endpoint endpoint() const { return server_.endpoint(); }

  Status run() {
    handle(Tick{});
    beat();
    status_timer_.every(kStatusPeriod, [this] {
      store_status_if_changed();
      beat();
    });
    loop_.run();
    return last_status_;
  }

  void post(Event event) {
    loop_.post([this, event = std::move(event)]() mutable { handle(std::move(event)); });
  }

  void quit_on_signals() {
    loop_.on_signals({SIGINT, SIGTERM, SIGHUP}, [this](int signal) {
      std::signal(signal, SIG_DFL);  // If the disk hangs, a second one still ends the process.
      handle(Quit{"the coordinator was ended by " + signal_name(signal)});
    });
  }

 private:
  static constexpr Seconds kStatusPeriod{1};

  Origin open_run() {
    check_continues(options_.directory, options_.run);
    std::optional<Replayed> found = recover(directory_.disk());
    if (found && options_.recover) {
      // The flag may stay in a service's command line, after it has done its work.
      options_.announce("the directory holds the run, so there is nothing to recover", true);
    }
    directory_.write_settings(options_.run);
    if (!found) return {options_.recover ? RunId{} : RunId{random_id()}};
    state_ = found->state;
    earlier_ = read_status(directory_.disk());
    return {found->history.course.run, std::move(found->history), earlier_};
  }

  void learn_of(const std::string& region) try {
    const std::vector<RegionSettings>& known = machine_.run().regions;
    if (!options_.reread || std::ranges::count(known, region, &RegionSettings::name) > 0) return;
    const std::optional<RunFile> edited = options_.reread();
    if (!edited) return;
    check_continues(machine_.run(), *edited);
    handle(Amended{std::make_shared<RunFile>(*edited)});
    run_on(scribe_, [this, run = machine_.run()] {
      directory_.write_settings(run);
      return std::nullopt;
    });
  } catch (const Error& error) {
    options_.announce(fmt::format("cannot take in the edited run file: {}", error.what()), true);
  }

  void handle(Event event) {
    changed_ = true;
    for (Effect& effect : recorder_.handle(monotonic_now(), std::move(event))) {
      std::visit([this](auto& each) { this->perform(each); }, effect);
    }
  }

  void receive(const Peer& peer, Message message) {
    if (std::holds_alternative<StatusRequest>(message)) {
      server_.send(peer.id, status());
    } else if (std::holds_alternative<AnchorRequest>(message)) {
      readers_.request_anchor(peer.id);
    } else {
      if (std::holds_alternative<Enter>(message) || std::holds_alternative<Enlist>(message)) {
        learn_of(peer.region);
      }
      if (const auto* claim = std::get_if<Meet>(&message)) apply_cap(peer, claim->ranks);
      handle(Received{peer, within_means(std::move(message))});
    }
  }

  // The machine knows nothing of memory, so it hears of too large a model as its sender's failure.
  static Message within_means(Message message) try {
    if (const auto* model = std::get_if<Model>(&message)) {
      check_room_for(model->tensors, usable_memory());
    }
    return message;
  } catch (const Error& error) {
    return Failure{error.what()};
  }

  // Ranks own equal shares of the chunks, so they get equal shares of their region's cap.
  void apply_cap(const Peer& peer, int ranks) {
    const std::vector<RegionSettings>& regions = machine_.run().regions;
    const auto region = std::ranges::find(regions, peer.region, &RegionSettings::name);
    if (region != regions.end() && region->link.cap) {
      server_.limit(peer.id, *region->link.cap / ranks);
    }
  }

  void note_stray(StrayLog& log, const Endpoint& from, const std::string& reason) {
    const std::string line = fmt::format("refused a connection from {}: {}", from.host, reason);
    if (log.admits(monotonic_now(), line)) options_.announce(line, true);
  }

  Status status() const {
    Status status = machine_.status(monotonic_now());
    for (RegionStatus& region : status.regions) region.traffic = server_.traffic(region.name);
    for (std::size_t i = 0; i < std::min(earlier_.regions.size(), status.regions.size()); ++i) {
      status.regions[i].traffic.up += earlier_.regions[i].traffic.up;
      status.regions[i].traffic.down += earlier_.regions[i].traffic.down;
    }
    return status;
  }

  void store_status_if_changed() {
    if (std::exchange(changed_, false) && !exiting_) perform(Store{status()});
  }

  void beat() const {
    if (options_.monitor != nullptr)
      options_.monitor->beat(monotonic_now(), machine_.run(), status());
  }

  // Runs `work` on a pool. The event that it returns, or its failure, goes to the machine.
  void run_on(ThreadPool& pool, std::function<std::optional<Event>()> work) {
    pool.post([this, work = std::move(work)] {
      try {
        if (std::optional<Event> event = work()) post(std::move(*event));
      } catch (const std::exception& error) {
        post(Fault{error.what()});
      }
    });
  }

  void perform(const WakeAt& effect) {
    timer_.at(effect.time, [this] { handle(Tick{}); });
  }

  void perform(const Send& effect) { server_.send(effect.peer, effect.message); }
  void perform(const Dismiss& effect) { server_.close(effect.peer, effect.last_words); }
  void perform(const Prepare& effect) {
    if (!state_ || &state_->layout() != effect.layout.get()) {
      state_ = std::make_shared<OuterState>(effect.layout);
    }
  }

  void perform(const Publish& effect) { readers_.publish(*state_, effect.round, effect.step); }

  void perform(const Announce& effect) {
    options_.announce(effect.text, effect.warning);
    perform(Store{status()});
  }

  void perform(const SendAnchor& effect) {
    for (const std::size_t chunk : effect.chunks) {
      server_.send(effect.peer, AnchorChunk{chunk, state_->anchor(chunk), effect.round});
    }
  }

  void perform(const Load& effect) {
    run_on(workers_, [state = state_, values = effect.values, ticket = effect.ticket] {
      const Digest digest = state->load({Plane::anchor, values.chunk, values.payload});
      const float largest = simd_kernels().inspect(Codec::fp32, values.payload.bytes());
      return Loaded{values.chunk, digest, std::isfinite(largest), ticket};
    });
  }

  void perform(const Unpack& effect) {
    run_on(workers_, [this, effect]() -> Event {
      const LoggedOffer& offer = effect.offer;
      try {
        const std::int64_t blocks = state_->layout().chunks()[offer.chunk].blocks;
        const Payload codes = unpack(effect.codec, blocks, offer.payload);
        return Unpacked{offer, codes, simd_kernels().inspect(effect.codec, codes.bytes()),
                        effect.ticket};
      } catch (const Error&) {
        return Unpacked{offer, {}, INFINITY, effect.ticket};
      }
    });
  }

  void perform(Merge& effect) {
    readers_.withdraw();
    run_on(workers_, [this, merge = std::move(effect)] {
      const Chunk& chunk = state_->layout().chunks()[merge.chunk];
      const Codec codec = merge.round->call.codec_for(chunk.kind);
      const OuterState::Merged merged = state_->merge(*merge.round, chunk.index, merge.codes);
      Likeness likeness;
      if (chunk.kind == Kind::trained) {
        likeness = sample_likeness(codec, chunk, merge.codes);
        loop_.post([this, likeness, round = merge.round->call.round] {
          recorder_.add_likeness(round, likeness);
        });
      }
      return Merged{chunk.index,
                    pack(merge.round->call.update_codec_for(chunk.kind), merged.codes.bytes()),
                    merged.digest, likeness.variance(), likeness.mean_square()};
    });
  }

  void perform(const Store& effect) {
    run_on(scribe_, [this, record = effect.record] {
      log_.append(record);
      return std::nullopt;
    });
  }

  void perform(const Sync& effect) {
    run_on(scribe_, [this, effect] {
      log_.sync();
      return Stored{effect.round};
    });
  }

  void perform(TakeSnapshot& effect) {
    perform(Store{status()});
    const auto chunks = std::make_shared<std::vector<StateChunk>>(state_->chunks());
    run_on(scribe_, [this, effect, chunks] {
      const auto snapshot = std::make_shared<PendingSnapshot>(
          log_.begin_snapshot(effect.history, std::move(*chunks), effect.milestone));
      run_on(archivist_, [this, snapshot] {
        std::move(*snapshot).write(directory_.disk(), options_.run.checkpoint.keep);
        return SnapshotTaken{};
      });
      return std::nullopt;
    });
  }

  // Peers may read the directory as soon as they hear of the end, so that is logged at once. The
  // status is logged again when the last bytes have been counted.
  void perform(const Exit& effect) {
    exiting_ = true;
    beat();
    perform(Store{status()});
    server_.shut_down(effect.last_words, [this] {
      last_status_ = status();
      beat();
      perform(Store{last_status_});
      perform(Sync{});
      scribe_.post([this] { archivist_.post([this] { loop_.post([this] { loop_.stop(); }); }); });
    });
  }

  const Options options_;
  EventLoop loop_;
  Server server_;
  RunDirectory directory_{options_.directory};
  std::shared_ptr<OuterState> state_;
  Status earlier_;  // As the last coordinator left it.
  Machine machine_{options_.run, open_run()};
  Archive log_{directory_.disk()};
  EventRecorder recorder_{machine_, options_.directory, options_.monitor};
  Readers readers_{loop_, server_, directory_.disk()};

  Timer timer_{loop_}, status_timer_{loop_};
  StrayLog strays_{1}, refusals_{32};  // Apart, so that noise cannot hide a member's trouble.
  bool changed_ = false, exiting_ = false;
  Status last_status_;

  // Last, so that their threads end before what they use.
  ThreadPool workers_{usable_cores()}, archivist_{1}, scribe_{1};
};

Coordinator::Coordinator(Options options) : driver_(std::make_unique<Driver>(std::move(options))) {}
Coordinator::~Coordinator() = default;

Endpoint Coordinator::endpoint() const { return driver_->endpoint(); }
Status Coordinator::run() { return driver_->run(); }
void Coordinator::quit(const std::string& reason) { driver_->post(Quit{reason}); }
void Coordinator::quit_on_signals() { driver_->quit_on_signals(); }

}  // namespace farsync
