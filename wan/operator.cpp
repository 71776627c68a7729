#include "wan/operator.h"

#include "store/run_directory.h"
#include "wan/client.h"
#include "wan/reader.h"

namespace farsync {
namespace {

constexpr Seconds kRestart{60};

Endpoint coordinator_of(const std::string& target) {
  if (is_address(target)) return Endpoint::parse(target);
  open_run(target);
  const std::optional<std::string> address = live_address(target);
  if (!address) refuse("the run in {} is not running", target);
  return Endpoint::parse(*address);
}

}  // namespace

std::string give_order(const std::string& target, const Message& order, const Security& security) {
  EventLoop loop;
  Timer deadline(loop);
  std::string answer;
  std::optional<Error> failure;
  const auto give_up = [&](Error::Cause cause, const std::string& reason) {
    failure.emplace(cause, reason);
    loop.stop();
  };

  bool away = false;
  std::optional<Client> client;
  const auto on_message = [&](const Message& message) {
    client->close();
    if (const auto* halt = std::get_if<Halt>(&message))
      return give_up(Error::Cause::failed, halt->reason);
    const auto* notice = std::get_if<Notice>(&message);
    if (notice == nullptr)
      return give_up(Error::Cause::failed, "the coordinator's answer makes no sense");
    answer = notice->text;
    loop.stop();
  };
  const auto on_dropped = [&](const std::string& reason) {
    if (!std::exchange(away, true)) {
      deadline.after(kRestart, [&, reason] { give_up(Error::Cause::failed, reason); });
    }
  };
  bool connected = false;
  client.emplace(
      loop,
      Client::Options{
          .coordinator = coordinator_of(target), .role = Role::operator_, .security = security},
      Client::Handlers{.on_message = on_message,
                       // Once connected, what comes here is the coordinator's refusal.
                       .on_lost =
                           [&](const Error& error) {
                             give_up(connected ? Error::Cause::bad_input : error.cause(),
                                     error.what());
                           },
                       .on_dropped = on_dropped,
                       .on_reconnected =
                           [&] {
                             away = false;
                             deadline.cancel();
                             client->send(order);
                           }});
  client->when_connected([&] { connected = true; });
  client->send(order);
  loop.run();
  if (failure) throw Error(*failure);
  return answer;
}

}  // namespace farsync
