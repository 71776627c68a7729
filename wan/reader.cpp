#include "wan/reader.h"

#include <filesystem>

#include "store/inspect.h"
#include "store/run_directory.h"
#include "wan/client.h"

namespace farsync {
namespace {

constexpr Seconds kAnswerTimeout{10};

// Sends a request, and passes on the answers until `take` says that it has them all.
void ask(const std::string& address, const Security& security, const Message& request,
         const std::function<bool(Message&)>& take) {
  EventLoop loop;
  std::optional<Error> failure;
  Client client(
      loop,
      {.coordinator = Endpoint::parse(address), .security = security, .timeout = kAnswerTimeout},
      {.on_message =
           [&](Message message) {
             if (take(message)) loop.stop();
           },
       .on_lost =
           [&](const Error& error) {
             failure = error;
             loop.stop();
           }});
  client.send(request);
  loop.run();
  if (failure) throw Error(*failure);
}

Status ask_for_status(const std::string& address, const Security& security) {
  Status status;
  ask(address, security, StatusRequest{}, [&](Message& message) {
    auto* answer = std::get_if<Status>(&message);
    if (answer == nullptr) fail("it did not answer with a status");
    status = std::move(*answer);
    return true;
  });
  return status;
}

Snapshot ask_for_snapshot(const std::string& address, const Security& security) {
  Snapshot snapshot;
  std::size_t missing = 0;
  const auto take_chunk = [&](std::size_t chunk, const Payload& payload) {
    if (chunk >= snapshot.chunks.size() || !snapshot.chunks[chunk].empty()) {
      fail("it sent chunk {} out of turn", chunk);
    }
    snapshot.chunks[chunk] = payload;
    --missing;
  };
  ask(address, security, AnchorRequest{}, [&](Message& message) {
    if (auto* manifest = std::get_if<Manifest>(&message)) {
      snapshot = {std::make_shared<Layout>(std::move(manifest->model.tensors), manifest->fragments),
                  manifest->round, manifest->step};
      missing = snapshot.layout->chunks().size();
      snapshot.chunks.resize(missing);
    } else if (const auto* anchor = std::get_if<AnchorChunk>(&message)) {
      take_chunk(anchor->chunk, anchor->payload);
    } else if (const auto* frozen = std::get_if<FrozenChunk>(&message)) {
      take_chunk(frozen->chunk, frozen->payload);
    } else {
      fail("it did not answer with the anchor");
    }
    return missing == 0;
  });
  return snapshot;
}

}  // namespace

bool is_address(const std::string& target) {
  std::error_code ignored;
  return target.find(':') != std::string::npos && !std::filesystem::exists(target, ignored);
}

Status fetch_status(const std::string& target, const Security& security) {
  if (is_address(target)) return ask_for_status(target, security);

  const bool running = live_address(target).has_value();
  Status status = read_status(*open_run(target));
  if (!running && (status.state == RunState::joining || status.state == RunState::running)) {
    status.state = RunState::failed;
    status.reason = "the coordinator is gone, and left no word of why";
  }
  return status;
}

Snapshot fetch_snapshot(const std::string& target, std::optional<Step> step,
                        const Security& security) {
  if (!is_address(target)) return read_model(*open_run(target), step);
  if (step) refuse("a coordinator serves only its newest anchor: for a step, give the directory");
  return ask_for_snapshot(target, security);
}

}  // namespace farsync
