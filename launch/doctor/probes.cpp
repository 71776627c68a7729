#include "launch/doctor/probes.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <optional>
#include <thread>

#include "core/error.h"
#include "core/units.h"
#include "launch/children.h"

namespace farsync::doctor {
namespace {

// A message's first byte.
constexpr char kSaid = 's', kThrown = 't';

constexpr std::size_t kLongestMessage = 1 << 16;
constexpr Seconds kTimeToDie{2};

void send(int socket, char kind, std::string_view text) {
  const std::string message = kind + std::string(text.substr(0, kLongestMessage - 1));
  ::send(socket, message.data(), message.size(), MSG_NOSIGNAL);  // `hear` tells of a lost peer.
}

// Empty if the other end has gone.
std::string receive(int socket) {
  std::string message(kLongestMessage, '\0');
  ssize_t size = 0;
  do {
    size = ::recv(socket, message.data(), message.size(), 0);
  } while (size < 0 && errno == EINTR);
  message.resize(std::max<ssize_t>(size, 0));
  return message;
}

// A process that is stuck in the kernel outlives even SIGKILL.
std::optional<Exit> reap(pid_t pid, Time deadline) {
  int status = 0;
  while (::waitpid(pid, &status, WNOHANG) == 0) {
    if (monotonic_now() >= deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return WIFSIGNALED(status) ? Exit{.signal = WTERMSIG(status)} : Exit{WEXITSTATUS(status)};
}

}  // namespace

void Probes::Line::say(std::string_view text) const { send(socket_, kSaid, text); }
void Probes::Line::fail(std::string_view cause) const { send(socket_, kThrown, cause); }

std::string Probes::Line::hear() const {
  const std::string message = receive(socket_);
  if (message.empty()) ::_exit(1);
  return message.substr(1);
}

Probes::Probes(Seconds timeout)
    : timeout_(timeout),
      deadline_(monotonic_now() + timeout),
      printed_(::memfd_create("printed", MFD_CLOEXEC)) {
  if (!printed_) fail("cannot make a file in memory: {}", errno_text());
}

Probes::~Probes() {
  std::erase_if(probes_, [](const Probe& probe) { return probe.pid == 0; });
  for (const Probe& probe : probes_) ::kill(probe.pid, SIGKILL);
  const Time deadline = monotonic_now() + kTimeToDie;
  for (const Probe& probe : probes_) reap(probe.pid, deadline);

  std::array<char, 4096> text;
  off_t at = 0;
  for (ssize_t size = 0; (size = ::pread(printed_.get(), text.data(), text.size(), at)) > 0;) {
    std::fwrite(text.data(), 1, size, stderr);
    at += size;
  }
}

void Probes::start(std::string name, const std::function<void(const Line&)>& body) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    fail("cannot start a process: {}", errno_text());
  }
  Descriptor ours(ends[0]), theirs(ends[1]);
  const timeval patience{.tv_sec = static_cast<time_t>(timeout_.count()) + 1};
  ::setsockopt(ours.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);

  std::fflush(nullptr);
  const pid_t parent = ::getpid(), pid = ::fork();
  if (pid < 0) fail("cannot start a process: {}", errno_text());
  if (pid > 0) {
    probes_.push_back({std::move(name), pid, std::move(ours)});
    return;
  }

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  // NCCL logs to standard output, which is for the report. And a probe that cannot be killed must
  // not hold open a pipe whose end the doctor's caller waits for.
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(printed_.get(), output);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const Line line(theirs.get());
  try {
    body(line);
  } catch (const std::exception& error) {
    line.fail(error.what());
  }
  while (true) ::pause();  // So that an end is always a failure.
}

std::vector<std::string> Probes::hear() {
  std::vector<pollfd> awaited;
  awaited.reserve(probes_.size());
  for (const Probe& probe : probes_) awaited.push_back({probe.socket.get(), POLLIN});

  std::vector<std::string> said(probes_.size());
  while (true) {
    const auto late = std::ranges::find_if(awaited, [](pollfd each) { return each.fd >= 0; });
    if (late == awaited.end()) return said;
    const Seconds left = deadline_ - monotonic_now();
    if (left <= Seconds{}) {
      fail("{} did not finish in {}", probes_[late - awaited.begin()].name,
           format_duration(timeout_));
    }
    const int milliseconds = 1 + static_cast<int>(1000 * std::min(left.count(), 60.0));
    if (::poll(awaited.data(), awaited.size(), milliseconds) <= 0) continue;
    for (std::size_t i = 0; i < awaited.size(); ++i) {
      if (awaited[i].revents == 0) continue;
      said[i] = hear_from(probes_[i]);
      awaited[i].fd = -1;
    }
  }
}

std::string Probes::hear_from(Probe& probe) {
  const std::string message = receive(probe.socket.get());
  if (message.starts_with(kSaid)) return message.substr(1);
  if (message.starts_with(kThrown)) fail("{}", message.substr(1));
  const std::optional<Exit> exit = reap(probe.pid, monotonic_now() + kTimeToDie);
  if (exit) probe.pid = 0;
  fail("{} {}", probe.name, exit ? exit->describe() : "died");
}

void Probes::say(std::string_view text) {
  for (const Probe& probe : probes_) send(probe.socket.get(), kSaid, text);
}

}  // namespace farsync::doctor
