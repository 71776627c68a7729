// Connections that have not said who they are.
#include "proto/frame.h"
#include "tests/wan/fixture.h"
#include "wan/stray_log.h"

namespace farsync::test {
namespace {

bool is_closed(const Descriptor& socket) {
  char bytes[256];
  ssize_t count = 0;
  do count = ::recv(socket.get(), bytes, sizeof bytes, MSG_DONTWAIT);
  while (count > 0);
  return count == 0 || errno != EAGAIN;
}

TEST_CASE("past the limit the oldest stranger makes room, and members are left alone") {
  Fixture f(Server::Options{
      .listen = {"127.0.0.1", 0}, .hello_timeout = Seconds{600}, .max_strangers = 8});
  Client& member = f.connect(f.server.endpoint());
  member.send(Enter{});
  f.run_until([&] { return f.received.size() == 1; });

  std::vector<Descriptor> idle(30);
  for (Descriptor& socket : idle) socket = f.send_raw("");
  f.run_until([&] { return std::ranges::count_if(idle, is_closed) == 22; });
  CHECK(std::ranges::none_of(std::span(idle).last(8), is_closed));

  member.send(Enter{});
  f.connect(f.server.endpoint(), "us").send(Enter{});
  f.run_until([&] { return f.received.size() == 3; });
  CHECK((f.lost.empty() && f.client_errors.empty()));
}

TEST_CASE("a trickle of bytes does not buy a stranger more time") {
  Fixture f(Server::Options{.listen = {"127.0.0.1", 0}, .hello_timeout = Seconds{0.2}});
  const std::string hello = encode_message(Hello{Role::rank, std::string(200, 'x')}).head;
  const Descriptor slow = f.send_raw(hello.substr(0, 1)), silent = f.send_raw("");
  Timer drip(f.loop);
  std::size_t sent = 1;
  drip.every(Seconds{0.05}, [&] {
    if (sent < hello.size()) ::send(slow.get(), &hello[sent++], 1, MSG_NOSIGNAL);
  });
  f.run_until([&] { return is_closed(slow) && is_closed(silent); });
  CHECK(f.lost == std::vector<std::string>{"stray: nothing reached the coordinator for 200 ms"});
}

TEST_CASE("a reader may send only small frames") {
  Fixture f;
  f.connect({f.server.endpoint(), Role::reader}).send(AnchorChunk{0, zeros(64 << 10)});
  f.run_until([&] { return !f.client_errors.empty(); });
  CHECK_CONTAINS(f.client_errors[0], "the limit for this role is 65536");
  CHECK(f.received.empty());
}

TEST_CASE("strays get a few lines in each period, and no line twice") {
  StrayLog log(2);
  const Time start{Seconds{1000}};
  CHECK(log.admits(start, "a"));
  CHECK(!log.admits(start, "a"));
  CHECK(log.admits(start, "b"));
  CHECK(!log.admits(start + StrayLog::kPeriod / 2, "c"));
  CHECK(log.admits(start + StrayLog::kPeriod, "a"));
}

}  // namespace
}  // namespace farsync::test
