#include "cli/bench/floor.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>

#include "core/error.h"

namespace farsync::bench {
namespace {

constexpr int kUnsentBytes = 256 << 10;
constexpr std::int64_t kPieceBytes = 256 << 10;

void check(bool succeeded) {
  if (!succeeded) fail("a socket: {}", errno_text());
}

Descriptor open_socket() { return Descriptor(::socket(AF_INET, SOCK_STREAM, 0)); }

bool choose(const Descriptor& socket, Congestion congestion) {
  const std::string_view name = name_of(congestion);
  return ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size()) == 0;
}

// The streams of one link. Whichever has room takes the next piece.
struct Bundle {
  std::vector<Descriptor> sockets;
  std::int64_t left = 0;

  void add(Descriptor socket, Congestion congestion) {
    const int yes = 1;
    check(socket && choose(socket, congestion));
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentBytes, sizeof kUnsentBytes);
    sockets.push_back(std::move(socket));
  }
};

// Sends so many bytes on each link, with POLLOUT, or receives them, with POLLIN.
void transfer(std::span<Bundle> links, short direction, std::int64_t bytes) {
  std::vector<std::byte> buffer(kPieceBytes);
  const std::size_t streams = links.front().sockets.size();
  const std::int64_t piece = std::clamp<std::int64_t>(bytes / (4 * streams), 1, kPieceBytes);
  std::vector<pollfd> watched;
  for (Bundle& link : links) {
    link.left = bytes;
    for (const Descriptor& socket : link.sockets) watched.push_back({socket.get(), direction});
  }
  while (std::ranges::any_of(links, &Bundle::left)) {
    check(::poll(watched.data(), watched.size(), -1) > 0);
    for (std::size_t i = 0; i < watched.size(); ++i) {
      std::int64_t& left = links[i / streams].left;
      if (left == 0) watched[i].fd = -1;
      if (left == 0 || watched[i].revents == 0) continue;
      const ssize_t count =
          direction == POLLOUT
              ? ::send(watched[i].fd, buffer.data(), std::min(piece, left), MSG_DONTWAIT)
              : ::recv(watched[i].fd, buffer.data(), buffer.size(), MSG_DONTWAIT);
      check(count > 0 || (count < 0 && errno == EAGAIN));
      left -= std::max<ssize_t>(count, 0);
    }
  }
}

void serve(const Channel& channel, sockaddr_in address, const Floor::Options& options) {
  const Descriptor listener = open_socket();
  socklen_t size = sizeof address;
  auto* const raw = reinterpret_cast<sockaddr*>(&address);
  check(::bind(listener.get(), raw, size) == 0 && ::listen(listener.get(), SOMAXCONN) == 0 &&
        ::getsockname(listener.get(), raw, &size) == 0);
  channel.send(address);

  std::array<Bundle, Testbed::kRegions> links;
  for (int i = 0; i < Testbed::kRegions * options.streams; ++i) {
    Descriptor socket(::accept(listener.get(), raw, &size));
    const bool first = address.sin_addr.s_addr == ::inet_addr(Testbed::address(0).c_str());
    links[first ? 0 : 1].add(std::move(socket), options.congestion);
  }
  channel.send(true);
  while (true) {
    transfer(links, POLLIN, options.bytes_up);
    transfer(links, POLLOUT, options.bytes_down);
  }
}

void exchange(const Channel& channel, const sockaddr_in& server, const Floor::Options& options) {
  Bundle link;
  for (int i = 0; i < options.streams; ++i) {
    Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&server), sizeof server) == 0 ||
          errno == EINPROGRESS);
    link.add(std::move(socket), options.congestion);
  }
  while (true) {
    std::this_thread::sleep_for(channel.receive<Seconds>());
    const Time start = monotonic_now();
    transfer({&link, 1}, POLLOUT, options.bytes_up);
    transfer({&link, 1}, POLLIN, options.bytes_down);
    channel.send(monotonic_now() - start);
  }
}

}  // namespace

bool is_available(Congestion congestion) { return choose(open_socket(), congestion); }

Floor::Floor(const Testbed& testbed, const Options& options) {
  const std::string host = Testbed::address(Testbed::kCoordinator);
  const int server = workers_.start(
      "the floor's server", testbed.network(Testbed::kCoordinator), [&](const Channel& channel) {
        serve(channel, {AF_INET, 0, {::inet_addr(host.c_str())}}, options);
      });
  const auto address = workers_.receive<sockaddr_in>(server);
  for (int region = 0; region < Testbed::kRegions; ++region) {
    workers_.start("the floor's client", testbed.network(region),
                   [&](const Channel& channel) { exchange(channel, address, options); });
  }
  workers_.receive<bool>(server);
}

Seconds Floor::round(Seconds idle) {
  for (const int client : {1, 2}) workers_.send(client, idle);
  const auto first = workers_.receive<Seconds>(1);
  return std::max(first, workers_.receive<Seconds>(2));
}

}  // namespace farsync::bench
