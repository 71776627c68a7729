#include "cli/bench/workers.h"

#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>

#include "core/error.h"

namespace farsync::bench {
namespace {

constexpr int kPatienceMinutes = 30;

std::pair<Descriptor, Descriptor> socket_pair() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    fail("cannot make a pair of sockets: {}", errno_text());
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

sigset_t interruptions() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current {};
    ::sigaction(signal, nullptr, &current);
    if (current.sa_handler != SIG_IGN) sigaddset(&signals, signal);  // As SIGHUP is under nohup.
  }
  return signals;
}

double own_status_bytes(std::string_view key) {
  std::ifstream file("/proc/self/status");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return 1024 * std::stod(line.substr(key.size()));
  }
  fail("/proc/self/status has no {}", key);
}

}  // namespace

sigset_t block_interruptions() {
  const sigset_t signals = interruptions();
  sigset_t former;
  pthread_sigmask(SIG_BLOCK, &signals, &former);
  return former;
}

// If the other end is gone, `Workers::await` says why.
void Channel::send_bytes(std::span<const std::byte> bytes) const {
  ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

void Channel::receive_bytes(std::span<std::byte> bytes) const {
  if (::recv(socket_.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    fail("a process of the benchmark has ended");
  }
}

Workers::Workers() : former_mask_(block_interruptions()) {
  const sigset_t signals = interruptions();
  signals_ = Descriptor(::signalfd(-1, &signals, SFD_CLOEXEC));
}

Workers::~Workers() {
  for (const Worker& worker : workers_) ::kill(-worker.pid, SIGKILL);
  for (const Worker& worker : workers_) ::waitpid(worker.pid, nullptr, 0);
  std::error_code ignored;
  if (!directory_.empty()) remove_all(directory_, ignored);
  pthread_sigmask(SIG_SETMASK, &former_mask_, nullptr);  // An interruption now takes its course.
}

const std::filesystem::path& Workers::directory() {
  if (!directory_.empty()) return directory_;
  std::string name = std::filesystem::absolute("farsync-bench-XXXXXX");
  if (::mkdtemp(name.data()) == nullptr) fail("cannot make a directory here: {}", errno_text());
  return directory_ = name;
}

int Workers::start(std::string name, int network, const std::function<void(const Channel&)>& body) {
  auto [ours, theirs] = socket_pair();
  auto [heard, said] = socket_pair();
  const pid_t parent = ::getpid(), pid = ::fork();
  if (pid < 0) fail("cannot start {}: {}", name, errno_text());
  ::setpgid(pid, 0);
  if (pid > 0) {
    workers_.push_back({std::move(name), pid, Channel(std::move(ours)), std::move(heard)});
    return static_cast<int>(workers_.size()) - 1;
  }

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  pthread_sigmask(SIG_SETMASK, &former_mask_, nullptr);
  const Channel channel(std::move(theirs));
  try {
    if (network >= 0 && ::setns(network, CLONE_NEWNET) != 0) fail("{}", errno_text());
    body(channel);
    while (true) ::pause();  // So that an end is always a failure.
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    ::send(said.get(), cause.data(), cause.size(), MSG_NOSIGNAL);
  }
  ::_exit(1);
}

void Workers::await(int worker) const {
  std::vector<pollfd> watched;
  watched.reserve(workers_.size());
  for (const Worker& each : workers_) watched.push_back({each.last_words.get(), POLLIN});
  watched.push_back({workers_[worker].channel.descriptor(), POLLIN});
  watched.push_back({signals_.get(), POLLIN});
  if (::poll(watched.data(), watched.size(), kPatienceMinutes * 60'000) == 0) {
    fail("waited {} minutes for {}", kPatienceMinutes, workers_[worker].name);
  }
  if (watched.back().revents != 0) throw Error(Error::Cause::interrupted, "it was interrupted");
  for (std::size_t i = 0; i < workers_.size(); ++i) {
    if (watched[i].revents == 0) continue;
    std::array<char, 4096> cause;
    const ssize_t size = ::recv(watched[i].fd, cause.data(), cause.size(), 0);
    if (size <= 0) fail("{} was killed, perhaps for want of memory", workers_[i].name);
    fail("{} failed: {}", workers_[i].name, std::string_view(cause.data(), size));
  }
}

Footprint own_footprint() {
  ::malloc_trim(0);
  return {own_status_bytes("VmRSS:"), own_status_bytes("VmHWM:"),
          static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace farsync::bench
