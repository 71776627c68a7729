#include "coordinator/coordinator.h"

#include <cmath>
#include <csignal>
#include <cstring>

#include "compression/codec.h"
#include "compression/kernels.h"
#include "coordinator/likeness.h"
#include "coordinator/readers.h"
#include "core/error.h"
#include "rounds/coordinator_machine.h"
#include "store/log.h"
#include "store/outer_state.h"
#include "store/run_directory.h"
#include "wan/server.h"

namespace farsync {

using namespace coordinator;

// The machine runs on the loop's thread. Kernels run on `workers_` and the log is written on
// `scribe_`, and what they find comes back to the loop as events.
class Coordinator::Driver {
 public:
  explicit Driver(Options options)
      : options_(std::move(options)),
        server_(loop_, {options_.listen, options_.insecure, options_.run.sync.timeout},
                {[this](const Peer& peer, Message message) { receive(peer, std::move(message)); },
                 [this](const Peer& peer, const std::string& why) {
                   handle(Disconnected{peer, why});
                 },
                 [this](const Endpoint& from, const std::string& why) { note_stray(from, why); }}) {
    log_.append(status());
    directory_.publish_address(endpoint().text());
  }

  Endpoint endpoint() const { return server_.endpoint(); }

  Status run() {
    handle(Tick{});
    status_timer_.every(kStatusPeriod, [this] { store_status_if_changed(); });
    loop_.run();
    return last_status_;
  }

  void post(Event event) {
    loop_.post([this, event = std::move(event)]() mutable { handle(std::move(event)); });
  }

  void quit_on_signals() {
    loop_.on_signals({SIGINT, SIGTERM, SIGHUP}, [this](int signal) {
      std::signal(signal, SIG_DFL);  // If the disk hangs, a second one still ends the process.
      handle(Fault{fmt::format("the coordinator was ended by SIG{}", sigabbrev_np(signal))});
    });
  }

 private:
  static constexpr Seconds kStatusPeriod{1}, kStrayPeriod{10};

  void handle(Event event) {
    changed_ = true;
    for (Effect& effect : machine_.handle(monotonic_now(), std::move(event))) {
      std::visit([this](auto& each) { this->perform(each); }, effect);
    }
  }

  void receive(const Peer& peer, Message message) {
    if (std::holds_alternative<StatusRequest>(message)) {
      server_.send(peer.id, status());
    } else if (std::holds_alternative<AnchorRequest>(message)) {
      readers_.request_anchor(peer.id);
    } else {
      handle(Received{peer, std::move(message)});
    }
  }

  void note_stray(const Endpoint& from, const std::string& reason) {
    if (monotonic_now() < strays_ignored_until_) return;
    strays_ignored_until_ = monotonic_now() + kStrayPeriod;
    options_.announce(fmt::format("closed a connection from {}: {}", from.text(), reason), true);
  }

  Status status() const {
    Status status = machine_.status(monotonic_now());
    for (RegionStatus& region : status.regions) region.traffic = server_.traffic(region.name);
    return status;
  }

  void store_status_if_changed() {
    if (std::exchange(changed_, false) && !exiting_) perform(Store{status()});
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
  void perform(const Prepare& effect) { state_.emplace(effect.layout); }
  void perform(const Publish& effect) { readers_.publish(*state_, effect.round, effect.step); }

  void perform(const Announce& effect) {
    options_.announce(effect.text, effect.warning);
    perform(Store{status()});
  }

  void perform(const SendAnchor& effect) {
    for (const std::size_t chunk : effect.chunks) {
      server_.send(effect.peer, AnchorChunk{chunk, state_->anchor(chunk)});
    }
  }

  void perform(const Load& effect) {
    run_on(workers_, [this, values = effect.values] {
      const Digest digest = state_->load(values);
      const float largest = simd_kernels().inspect(Codec::fp32, values.payload.bytes());
      return Loaded{values.chunk, digest, std::isfinite(largest)};
    });
  }

  void perform(const Unpack& effect) {
    run_on(workers_, [this, effect]() -> Event {
      const LoggedOffer& offer = effect.offer;
      try {
        const std::int64_t blocks = state_->layout().chunks()[offer.chunk].blocks;
        const Payload codes = unpack(effect.codec, blocks, offer.payload);
        return Unpacked{offer, codes, simd_kernels().inspect(effect.codec, codes.bytes())};
      } catch (const Error& error) {
        return Fault{fmt::format("region {} offered a bad chunk in round {}: {}",
                                 options_.run.regions[offer.region].name, offer.round,
                                 error.what())};
      }
    });
  }

  void perform(Merge& effect) {
    readers_.withdraw();
    run_on(workers_, [this, merge = std::move(effect)] {
      const Chunk& chunk = state_->layout().chunks()[merge.chunk];
      const Codec codec = merge.round->call.codec_for(chunk.kind);
      const OuterState::Merged merged = state_->merge(*merge.round, chunk.index, merge.codes);
      const Likeness likeness =
          chunk.kind == Kind::trained ? sample_likeness(codec, chunk, merge.codes) : Likeness{};
      return Merged{chunk.index, pack(codec, merged.codes.bytes()), merged.digest,
                    likeness.variance, likeness.mean_square};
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

  // Peers may read the directory as soon as they hear of the end, so that is logged at once. The
  // status is logged again when the last bytes have been counted.
  void perform(const Exit& /*effect*/) {
    exiting_ = true;
    const Status ended = status();
    perform(Store{ended});
    std::optional<Message> last_words;
    if (ended.state == RunState::failed)
      last_words = Failure{"the run has failed: " + ended.reason};
    server_.shut_down(last_words, [this] {
      last_status_ = status();
      perform(Store{last_status_});
      perform(Sync{});
      scribe_.post([this] { loop_.post([this] { loop_.stop(); }); });
    });
  }

  const Options options_;
  EventLoop loop_;
  Machine machine_{options_.run};
  Server server_;
  RunDirectory directory_{options_.directory, options_.run};
  LogWriter log_{directory_.disk()};
  std::optional<OuterState> state_;
  Readers readers_{loop_, server_, directory_.disk()};

  Timer timer_{loop_}, status_timer_{loop_};
  Time strays_ignored_until_;
  bool changed_ = false, exiting_ = false;
  Status last_status_;

  // Last, so that their threads end before what they use.
  ThreadPool workers_{usable_cores()}, scribe_{1};
};

Coordinator::Coordinator(Options options) : driver_(std::make_unique<Driver>(std::move(options))) {}
Coordinator::~Coordinator() = default;

Endpoint Coordinator::endpoint() const { return driver_->endpoint(); }
Status Coordinator::run() { return driver_->run(); }
void Coordinator::quit(const std::string& reason) { driver_->post(Fault{reason}); }
void Coordinator::quit_on_signals() { driver_->quit_on_signals(); }

}  // namespace farsync
