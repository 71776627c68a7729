#include "sims/faults/coordinator_process.h"

#include <cmath>

#include "compression/codec.h"
#include "compression/kernels.h"
#include "store/inspect.h"
#include "store/replay.h"

namespace farsync::sims::faults {

using namespace coordinator;

CoordinatorProcess::CoordinatorProcess(Host& host)
    : Process(host.stage, "coordinator"), host_(host) {
  stage_.note(name(), "starts{}", host.recover ? " with --recover" : "");
  try {
    open_run();
  } catch (const SimulatedDisk::Crash&) {
    end(Ending::killed);
    return;
  } catch (const Error& error) {
    violated("the coordinator cannot open its own directory: {}", error.what());
  }
  if (host.event_log) observer_.emplace(host.run, Observer::Options{host.event_log});
  host.network.listen(
      *this, {[this](const Peer& peer, Message message) { receive(peer, std::move(message)); },
              [this](const Peer& peer, const std::string& reason, bool silent) {
                handle(Disconnected{peer, reason, silent});
              }});
  handle(Tick{});
}

void CoordinatorProcess::open_run() {
  Origin origin{host_.recover ? RunId{} : RunId{stage_.random.bits() | 1}};
  if (std::optional<Replayed> found = recover(host_.disk)) {
    state_ = found->state;
    earlier_ = read_status(host_.disk);
    origin = {found->history.course.run, std::move(found->history), earlier_};
  }
  host_.auditor.started(origin.history ? &*origin.history : nullptr);
  archive_.emplace(host_.disk);
  machine_.emplace(host_.run, std::move(origin));
}

void CoordinatorProcess::on_end(Ending how) { host_.network.abandon(*this, how); }

void CoordinatorProcess::receive(const Peer& peer, Message message) {
  if (machine_->run().regions.size() < host_.run.regions.size() &&
      (std::holds_alternative<Enter>(message) || std::holds_alternative<Enlist>(message))) {
    handle(Amended{std::make_shared<RunFile>(host_.run)});
  }
  handle(Received{peer, std::move(message)});
}

void CoordinatorProcess::handle(Event event) {
  if (host_.tamper) host_.tamper(event);
  const Time now = stage_.clock.now();
  Effects effects =
      observer_ ? observer_->handle(*machine_, now, event) : machine_->handle(now, event);
  host_.auditor.see(event, effects);
  for (Effect& effect : effects) std::visit([this](auto& each) { this->perform(each); }, effect);
}

// ---- Peers and timers

void CoordinatorProcess::perform(const WakeAt& effect) {
  wake_ = effect.time;
  stage_.clock.at(effect.time, [this, time = effect.time] {
    if (wake_ == time) run([this] { handle(Tick{}); });
  });
}

void CoordinatorProcess::perform(Send& effect) {
  host_.network.send(effect.peer, Network::server, std::move(effect.message));
}

void CoordinatorProcess::perform(const Dismiss& effect) {
  host_.network.close(effect.peer, Network::server, effect.last_words);
}

void CoordinatorProcess::perform(const SendAnchor& effect) {
  ++stage_.reached["a rank downloads the anchor"];
  for (const std::size_t chunk : effect.chunks) {
    host_.network.send(effect.peer, Network::server,
                       AnchorChunk{chunk, state_->anchor(chunk), effect.round});
  }
}

void CoordinatorProcess::perform(const Exit& effect) {
  stage_.note(name(), "has {}: {}", name_of(status().state), status().reason);
  host_.network.shut_down(effect.last_words);
  in_log_order(0s, [this, last = status()] {
    archive_->append(last);
    archive_->sync();
  });
  in_log_order(0s, [this] {
    after(snapshots_busy_until_ - stage_.clock.now(), [this] {
      exited_ = true;
      end(status().state == RunState::failed ? Ending::failed : Ending::ok);
    });
  });
}

// ---- Kernels

void CoordinatorProcess::on_worker(std::function<Event()> work) {
  after(stage_.delay(100ms), [this, work = std::move(work)] { handle(work()); });
}

void CoordinatorProcess::perform(const Prepare& effect) {
  if (!state_ || &state_->layout() != effect.layout.get()) {
    state_ = std::make_shared<OuterState>(effect.layout);
  }
}

void CoordinatorProcess::perform(const Load& effect) {
  on_worker([state = state_, effect] {
    const AnchorChunk& values = effect.values;
    return Loaded{values.chunk, state->load({Plane::anchor, values.chunk, values.payload}),
                  std::isfinite(simd_kernels().inspect(Codec::fp32, values.payload.bytes())),
                  effect.ticket};
  });
}

void CoordinatorProcess::perform(const Unpack& effect) {
  on_worker([this, effect] {
    const std::int64_t blocks = state_->layout().chunks()[effect.offer.chunk].blocks;
    const Payload codes = unpack(effect.codec, blocks, effect.offer.payload);
    return Unpacked{effect.offer, codes, simd_kernels().inspect(effect.codec, codes.bytes()),
                    effect.ticket};
  });
}

void CoordinatorProcess::perform(const Merge& effect) {
  on_worker([this, effect] {
    const Codec codec =
        effect.round->call.update_codec_for(state_->layout().chunks()[effect.chunk].kind);
    const OuterState::Merged merged = state_->merge(*effect.round, effect.chunk, effect.codes);
    host_.auditor.merged(state_->anchor(effect.chunk).bytes());
    return Merged{effect.chunk, pack(codec, merged.codes.bytes()), merged.digest};
  });
}

// ---- The disk

void CoordinatorProcess::use_disk(const Task& work) {
  try {
    work();
  } catch (const SimulatedDisk::Crash&) {
    end(Ending::killed);
  } catch (const Error& error) {
    after(0s, [this, fault = Fault{error.what()}] { handle(fault); });
  }
}

void CoordinatorProcess::in_log_order(Seconds duration, Task work) {
  log_busy_until_ = std::max(log_busy_until_, stage_.clock.now()) + duration;
  stage_.clock.at(log_busy_until_, [this, work = std::move(work)]() mutable {
    run([this, work = std::move(work)] { use_disk(work); });
  });
}

void CoordinatorProcess::perform(Store& effect) {
  in_log_order(1ms, [this, record = std::move(effect.record)] {
    archive_->append(record);
    host_.auditor.written(record);
  });
}

void CoordinatorProcess::perform(const Sync& effect) {
  in_log_order(stage_.delay(host_.disk_delay), [this, effect] {
    archive_->sync();
    host_.auditor.synced();
    after(0s, [this, effect] { handle(Stored{effect.round}); });
  });
}

void CoordinatorProcess::perform(const TakeSnapshot& effect) {
  in_log_order(1ms, [this, effect, chunks = state_->chunks(), logged = status()] {
    archive_->append(logged);
    const auto snapshot = std::make_shared<PendingSnapshot>(
        archive_->begin_snapshot(effect.history, chunks, effect.milestone));
    snapshots_busy_until_ = std::max(snapshots_busy_until_, stage_.clock.now()) + stage_.delay(5s);
    after(snapshots_busy_until_ - stage_.clock.now(), [this, snapshot] {
      use_disk([&] {
        std::move(*snapshot).write(host_.disk, host_.run.checkpoint.keep);
        stage_.note(name(), "has written {}", snapshot->name);
        after(0s, [this] { handle(SnapshotTaken{}); });
      });
    });
  });
}

}  // namespace farsync::sims::faults
