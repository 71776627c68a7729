#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include <list>

#include "core/descriptor.h"
#include "tests/support/checks.h"
#include "wan/client.h"
#include "wan/server.h"

namespace farsync::test {

// A server on loopback, and all that it has seen.
struct Fixture {
  explicit Fixture(Seconds timeout = Seconds{60})
      : Fixture(Server::Options{{"127.0.0.1", 0}, {}, timeout}) {}
  explicit Fixture(const Server::Options& options)
      : server(
            loop, options,
            {[this](const Peer& peer, Message message) {
               received.emplace_back(peer, std::move(message));
             },
             [this](const Peer&, const std::string& reason, bool) { lost.push_back(reason); },
             [this](const Endpoint&, const std::string& reason) {
               lost.push_back("stray: " + reason);
             },
             [this](const Endpoint&, const std::string& reason) { refused.push_back(reason); }}) {}

  Client& connect(const Endpoint& to, const std::string& region = "eu", Seconds patience = {}) {
    return connect(Client::Options{to, Role::rank, region, {}, patience});
  }

  Client& connect(const Client::Options& options) {
    return clients.emplace_back(
        loop, options,
        Client::Handlers{[this](Message message) { answers.push_back(std::move(message)); },
                         [this](const Error& error) { client_errors.emplace_back(error.what()); }});
  }

  void run_until(const std::function<bool()>& condition) {
    const Time deadline = monotonic_now() + Seconds{30};
    Timer poll(loop);
    poll.every(Seconds{0.002}, [&] {
      if (condition() || monotonic_now() > deadline) loop.stop();
    });
    loop.run();
    REQUIRE(condition());
  }

  Descriptor send_raw(std::string_view bytes) const {
    Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{AF_INET, htons(server.endpoint().port), {htonl(INADDR_LOOPBACK)}};
    REQUIRE(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
            0);
    REQUIRE(::write(socket.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
    return socket;
  }

  EventLoop loop;
  std::vector<std::pair<Peer, Message>> received;
  std::vector<Message> answers;
  std::vector<std::string> lost, refused, client_errors;
  Server server;
  std::list<Client> clients;
};

inline Payload zeros(std::size_t size) { return Payload::copy_of(std::vector<std::byte>(size)); }

}  // namespace farsync::test
