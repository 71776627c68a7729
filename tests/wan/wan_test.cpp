#include <arpa/inet.h>
#include <sys/socket.h>

#include <list>

#include "core/descriptor.h"
#include "proto/frame.h"
#include "tests/support/checks.h"
#include "wan/client.h"
#include "wan/emulator.h"
#include "wan/server.h"

namespace farsync::test {
namespace {

// A server on loopback, and all that it has seen.
struct Fixture {
  explicit Fixture(Seconds timeout = Seconds{60})
      : server(loop, {{"127.0.0.1", 0}, false, timeout},
               {[this](const Peer& peer, Message message) {
                  received.emplace_back(peer, std::move(message));
                },
                [this](const Peer&, const std::string& reason) { lost.push_back(reason); },
                [this](const Endpoint&, const std::string& reason) {
                  lost.push_back("stray: " + reason);
                }}) {}

  Client& connect(const Endpoint& to, const std::string& region = "eu", Seconds patience = {}) {
    return clients.emplace_back(
        loop, Client::Options{to, Role::rank, region, false, patience},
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
  std::vector<std::string> lost, client_errors;
  Server server;
  std::list<Client> clients;
};

Payload zeros(std::size_t size) { return Payload::copy_of(std::vector<std::byte>(size)); }

TEST_CASE("a cut, damaged or oversized frame ends its connection with the cause") {
  const std::string hello = encode_message(Hello{Role::rank, "eu"}).head;
  const std::string offer = encode_message(Offer{Round{1}}).head;
  std::string damaged = offer;
  damaged.back() ^= 1;
  const struct {
    std::string bytes, expected;
  } cases[] = {
      {hello, "the connection closed"},
      {hello + offer.substr(0, 10), "a cut frame: the connection closed after 10 of 24 bytes"},
      {hello + offer.substr(0, 25), "a cut frame: the connection closed after 25 of 28 bytes"},
      {hello + damaged, "a damaged frame"},
      {encode_message(AnchorChunk{0, zeros(1 << 20)}).head, "stray: an oversized frame"},
      {offer, "stray: a connection must open with a Hello"},
      {"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "stray: not a farsync frame"},
  };
  Fixture f;
  for (const auto& each : cases) {
    const Descriptor socket = f.send_raw(each.bytes);
    ::shutdown(socket.get(), SHUT_WR);
    f.run_until([&] { return !f.lost.empty(); });
    CHECK_CONTAINS(std::exchange(f.lost, {}).front(), each.expected);
  }
  CHECK(f.received.empty());
}

TEST_CASE("heartbeats keep an idle peer, and a silent one is dropped") {
  Fixture f(Seconds{1});
  Client& idle = f.connect(f.server.endpoint());
  f.run_until([&] { return idle.traffic().down > 0; });
  const Descriptor frozen = f.send_raw(encode_message(Hello{Role::rank, "us"}).head);
  f.run_until([&] { return !f.lost.empty(); });
  idle.send(Ready{});
  f.run_until([&] { return !f.received.empty(); });
  CHECK(f.lost == std::vector<std::string>{"nothing reached the coordinator for 1 s"});
  CHECK(f.client_errors.empty());
}

TEST_CASE("a peer's streams are one peer, whose messages keep their order and whose bytes add up") {
  Fixture f;
  Client& client = f.connect(f.server.endpoint());
  client.send(Enter{});
  f.run_until([&] { return f.received.size() == 1; });
  const std::uint64_t greeting = encode_message(Heartbeat{Seconds{60}}).size();
  client.widen(4);
  f.run_until([&] { return client.traffic().down == 4 * greeting; });

  const PeerId id = f.received[0].first.id;
  for (std::int64_t i = 1; i <= 40; ++i) {
    client.send(OfferChunk{Round{i}, 0, zeros(200'000)});
    client.send(Offer{Round{i}});
    f.server.send(id, UpdateChunk{Round{i}, 0, zeros(200'000)});
  }
  f.run_until([&] { return f.received.size() == 81 && f.answers.size() == 40; });
  Round last;
  for (const auto& [peer, message] : f.received) {
    CHECK((peer.id == id && peer.region == "eu" && peer.role == Role::rank));
    if (const auto* offer = std::get_if<Offer>(&message)) CHECK(offer->round == ++last);
  }
  CHECK(f.server.traffic("eu").up == client.traffic().up);
  CHECK(f.server.traffic("eu").down == client.traffic().down);
  CHECK(f.server.traffic("us").up == 0);

  // The reason gets through although chunks are queued before it.
  for (int i = 0; i < 200; ++i) f.server.send(id, UpdateChunk{Round{1}, 0, zeros(200'000)});
  f.server.close(id, Failure{"go away"});
  f.run_until([&] { return !f.client_errors.empty(); });
  CHECK(f.client_errors == std::vector<std::string>{"go away"});
  CHECK(f.answers.size() < 100);
}

TEST_CASE("when both sides close, neither lingers") {
  Fixture f;
  Client& client = f.connect(f.server.endpoint());
  client.send(Enter{});
  f.run_until([&] { return !f.received.empty(); });
  int gone = 0;
  client.close(std::nullopt, [&] { ++gone; });
  f.server.shut_down(std::nullopt, [&] { ++gone; });
  int polls = 0;
  f.run_until([&] { return ++polls >= 100; });
  CHECK(gone == 2);
}

TEST_CASE("a client may start before the coordinator, and gives up in the end") {
  Fixture f;
  const Endpoint later{"127.0.0.1", free_port("127.0.0.1")};
  f.connect(later, "eu", Seconds{30}).send(Enter{});
  f.connect(later, "us", Seconds{0.1});
  f.run_until([&] { return !f.client_errors.empty(); });
  CHECK_CONTAINS(f.client_errors[0], "cannot reach the coordinator at " + later.text());

  std::string region;
  const Server server(f.loop, {later},
                      {[&](const Peer& peer, const Message&) { region = peer.region; }});
  f.run_until([&] { return region == "eu"; });
}

TEST_CASE("listening anywhere but on loopback must be asked for") {
  EventLoop loop;
  CHECK_ERROR(Server(loop, {{"0.0.0.0", 0}}, {}), "pass --insecure");
}

TEST_CASE("the emulated link delays bytes, and its connections share its rate") {
  Fixture f;
  const EmulatedLink link(f.loop, {Seconds{0.2}, 8e6}, f.server.endpoint());
  const Time start = monotonic_now();
  for (int i = 0; i < 3; ++i) f.connect(link.near_end()).send(AnchorChunk{0, zeros(100'000)});
  f.run_until([&] { return f.received.size() == 3; });
  CHECK((monotonic_now() - start).count() >= 0.1 + 0.3);

  const Time turn = monotonic_now();
  f.server.close(f.received[0].first.id, Failure{"bye"});
  f.run_until([&] { return !f.client_errors.empty(); });
  CHECK((monotonic_now() - turn).count() >= 0.1);
}

TEST_CASE("addresses are read as people write them") {
  for (const char* text : {"localhost:7000", "10.0.0.1:0", "[::1]:65535"})
    CHECK(Endpoint::parse(text).text() == text);
  for (const char* text :
       {"localhost", ":7000", "host:", "host:65536", "host:-1", "::1:7000", "http://host:80"}) {
    CHECK_ERROR(Endpoint::parse(text), "is not a HOST:PORT");
  }
}

}  // namespace
}  // namespace farsync::test
