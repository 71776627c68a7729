#include "proto/frame.h"
#include "tests/wan/fixture.h"
#include "wan/backlog.h"
#include "wan/emulator.h"

namespace farsync::test {
namespace {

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

TEST_CASE("heartbeats keep each stream of an idle peer, and a silent one is dropped") {
  Fixture f(Seconds{1});
  Client& idle = f.connect(f.server.endpoint());
  idle.widen(3);
  f.run_until([&] { return idle.streams() == 3; });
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

TEST_CASE("a limit holds in both directions, over all streams, and only for chunks") {
  Fixture f;
  Client& client = f.connect(f.server.endpoint());
  client.widen(3);
  client.send(Enter{});
  f.run_until([&] { return f.received.size() == 1 && client.streams() == 3; });
  const PeerId id = f.received[0].first.id;
  f.server.limit(id, 8e6);
  f.server.send(id, Upload{});
  f.run_until([&] { return f.answers.size() == 1; });

  Time start = monotonic_now();
  for (std::size_t i = 0; i < 30; ++i) client.send(OfferChunk{Round{1}, i, zeros(10'000)});
  client.send(Offer{Round{1}});
  f.run_until([&] { return f.received.size() == 32; });
  CHECK((monotonic_now() - start).count() >= 0.28);
  CHECK(std::holds_alternative<OfferChunk>(f.received.back().second));

  start = monotonic_now();
  f.server.send(id, UpdateChunk{Round{1}, 0, zeros(300'000)});
  f.run_until([&] { return f.answers.size() == 2; });
  CHECK((monotonic_now() - start).count() >= 0.28);

  f.server.send(id, UpdateChunk{Round{2}, 0, zeros(300'000)});
  f.server.limit(id, 8e3);  // At this rate the chunk would take five minutes.
  f.run_until([&, end = monotonic_now() + Seconds{0.05}] { return monotonic_now() > end; });
  f.server.close(id, Failure{"go away"});
  f.run_until([&] { return !f.client_errors.empty(); });
  CHECK(f.client_errors[0] == "go away");
}

TEST_CASE("a limit is kept to the byte, and a pause is not saved up") {
  Backlog backlog;
  backlog.limit(8e6);
  for (const Time now : {Time{Seconds{10}}, Time{Seconds{20}}}) {
    Backlog::Slot slot{};
    for (std::size_t left = 1'000'000; left > 0; left -= slot.bytes) slot = backlog.book(now, left);
    CHECK((slot.start - now).count() == doctest::Approx(0.99));
  }
}

TEST_CASE("a sender hears when its chunks have gone, and not while they wait") {
  Fixture f;
  f.connect(f.server.endpoint()).send(Enter{});
  f.run_until([&] { return f.received.size() == 1; });
  const PeerId id = f.received[0].first.id;
  for (std::size_t i = 0; i < 20; ++i) f.server.send(id, FrozenChunk{i, zeros(1 << 20)});
  std::optional<std::uint64_t> sent;
  f.server.when_sent(id, [&] { sent = f.server.traffic("eu").down; });
  f.run_until([&] { return f.answers.size() == 20; });
  CHECK(sent > 19 << 20);
}

TEST_CASE("streams follow the round trip, and the share of the link") {
  CHECK(streams_for(1e9, Seconds{}) == 1);
  CHECK(streams_for(1e9, Seconds{0.1}) == 6);
  CHECK(streams_for(1e9, Seconds{0.27}) == 15);
  CHECK(streams_for(10e9, Seconds{0.001}) == 4);
  CHECK(streams_for(100e9, Seconds{0.1}) == kMaxStreams);

  Fixture f;
  const EmulatedLink link(f.loop, {.rtt = Seconds{0.27}}, f.server.endpoint());
  Client &alone = f.connect(link.near_end()), &one_of_many = f.connect(link.near_end());
  alone.follow_link(1);
  one_of_many.follow_link(1000);
  f.run_until([&] { return alone.streams() >= 15; });
  CHECK(one_of_many.streams() == 1);
}

TEST_CASE("streams are added when more arrives than was assumed") {
  Fixture f;
  const EmulatedLink link(f.loop, {.rtt = Seconds{0.1}}, f.server.endpoint());
  Client& client = f.connect(link.near_end());
  client.follow_link(1000);
  client.send(Enter{});
  f.run_until([&] { return !f.received.empty(); });
  REQUIRE(client.streams() == 1);

  const Payload chunk = zeros(200'000);
  const Task feed = [&] {
    for (int i = 0; i < 20; ++i) f.server.send(f.received[0].first.id, AnchorChunk{0, chunk});
    f.answers.clear();
  };
  Timer feeder(f.loop);
  feeder.every(Seconds{0.05}, feed);
  f.run_until([&] { return client.streams() > 1; });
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
  f.run_until([&] { return gone == 2 || ++polls == 1000; });  // Lingering lasts 1,500 polls.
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

TEST_CASE("a client outlives its server, and a lasting failure ends it") {
  Fixture f;
  const Endpoint address{"127.0.0.1", free_port("127.0.0.1")};
  std::vector<Peer> peers;
  const auto serve = [&] {
    return std::make_unique<Server>(f.loop, Server::Options{address},
                                    Server::Handlers{[&](const Peer& peer, const Message& message) {
                                                       if (std::holds_alternative<Enter>(message))
                                                         peers.push_back(peer);
                                                     },
                                                     [](const Peer&, const std::string&, bool) {}});
  };
  const std::unique_ptr<Server> first = serve();
  std::vector<std::string> seen;
  std::optional<Client> client;
  client.emplace(
      f.loop, Client::Options{address, Role::rank, "eu"},
      Client::Handlers{.on_lost = [&](const Error& error) { seen.emplace_back(error.what()); },
                       .on_dropped = [&](const std::string& why) { seen.push_back(why); },
                       .on_reconnected = [&] { client->send(Enter{}); }});
  client->widen(3);
  client->send(Enter{});
  f.run_until([&] { return peers.size() == 1; });
  first->shut_down(Failure{"it is moving", true}, [] {});
  f.run_until([&] { return !seen.empty(); });
  CHECK(seen[0] == "lost the coordinator at " + address.text() + ": it is moving");

  client->send(Enter{});  // This goes nowhere.
  const std::unique_ptr<Server> second = serve();
  f.run_until([&] { return peers.size() == 2; });
  second->close(peers[1].id, Failure{"replaced"});
  f.run_until([&] { return seen.back() == "replaced"; });
  CHECK(peers.size() == 2);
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

TEST_CASE("the emulated link plays its script, from when it is told to") {
  using Kind = LinkEvent::Kind;
  const std::pair<LinkEvent, double> cases[] = {
      {{.kind = Kind::outage, .duration = Seconds{0.3}}, 0.3},
      {{.kind = Kind::spike, .duration = Seconds{3600}, .rtt = Seconds{0.6}}, 0.3},
      {{.kind = Kind::slow, .duration = Seconds{3600}, .bits_per_second = 8e5}, 0.3},
  };
  for (const auto& [event, least_seconds] : cases) {
    Fixture f;
    const LinkEvent endless{.at = Seconds{60}, .duration = Seconds{1e8}};
    EmulatedLink link(f.loop, {.events = {event, endless}}, f.server.endpoint());
    Client& client = f.connect(link.near_end());
    client.send(Enter{});
    f.run_until([&] { return f.received.size() == 1; });

    const Time start = monotonic_now();
    link.start_script();
    client.send(AnchorChunk{0, zeros(30'000)});
    f.run_until([&] { return f.received.size() == 2; });
    CHECK((monotonic_now() - start).count() >= least_seconds);
  }
}

TEST_CASE("jitter holds bytes up, and keeps their order") {
  Fixture f;
  const EmulatedLink link(f.loop, {.bits_per_second = 8e6, .jitter = Seconds{0.6}},
                          f.server.endpoint());
  const Time start = monotonic_now();
  Client& client = f.connect(link.near_end());
  for (std::size_t i = 0; i < 20; ++i) client.send(AnchorChunk{i, zeros(2000)});
  f.run_until([&] { return f.received.size() == 20; });
  CHECK((monotonic_now() - start).count() >= 0.25);  // The longest of 20 draws from 0 to 0.3.
  CHECK(std::get<AnchorChunk>(f.received.back().second).chunk == 19);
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
