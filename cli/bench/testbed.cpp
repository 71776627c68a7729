#include "cli/bench/testbed.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <cstring>
#include <future>

#include "cli/bench/workers.h"
#include "core/error.h"

namespace farsync::bench {
namespace {

constexpr int kMtu = 8896;  // The largest on Google Cloud.
constexpr int kQueuedPackets = 10'000;

void check(bool succeeded, std::string_view action) {
  if (succeeded) return;
  const std::string cause = errno_text();
  fail("cannot {}: {}. `bench wan` needs root and /dev/net/tun", action, cause);
}

// A network device of this thread's namespace.
class Interface {
 public:
  explicit Interface(const std::string& name) { name.copy(request_.ifr_name, IFNAMSIZ - 1); }

  // Like a real card, it takes long segments and leaves checksums out of the kernel's work.
  Descriptor create_as_tun() {
    Descriptor tun(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
    request_.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
    check(tun && ::ioctl(tun.get(), TUNSETIFF, &request_) == 0 &&
              ::ioctl(tun.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0,
          "make a TUN device");
    request_.ifr_mtu = kMtu;
    apply(SIOCSIFMTU);
    request_.ifr_qlen = kQueuedPackets;
    apply(SIOCSIFTXQLEN);
    return tun;
  }

  void set_address(unsigned long which, const std::string& text) {
    const sockaddr_in address{AF_INET, 0, {::inet_addr(text.c_str())}};
    std::memcpy(&request_.ifr_addr, &address, sizeof address);
    apply(which);
  }

  void bring_up() {
    apply(SIOCGIFFLAGS);
    request_.ifr_flags |= IFF_UP;
    apply(SIOCSIFFLAGS);
  }

 private:
  void apply(unsigned long command) {
    check(::ioctl(socket_.get(), command, &request_) == 0, "set up a network device");
  }

  Descriptor socket_{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  ifreq request_{};
};

}  // namespace

std::string Testbed::address(int host) { return fmt::format("192.0.2.{}", host + 1); }
std::string Testbed::device_to(int host) { return fmt::format("to{}", host); }

Testbed::Testbed(const RunFile& run) {
  // A namespace belongs to a thread, so this one's stays as it is.
  const auto make_host = [this](int host) {
    check(::unshare(CLONE_NEWNET) == 0, "make a network namespace");
    networks_[host] = Descriptor(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
    check(static_cast<bool>(networks_[host]), "keep a network namespace");
    Interface("lo").bring_up();
    for (int other = 0; other <= kCoordinator; ++other) {
      if (other == host) continue;
      Interface device(device_to(other));
      devices_[host][other] = device.create_as_tun();
      device.set_address(SIOCSIFADDR, address(host));
      device.set_address(SIOCSIFDSTADDR, address(other));
      device.bring_up();
    }
  };
  for (int host = 0; host <= kCoordinator; ++host) {
    std::async(std::launch::async, make_host, host).get();
  }

  const auto join = [this](int a, int b, const Link& link) {
    lines_.emplace_back(devices_[a][b].get(), devices_[b][a].get(), link, lines_.size());
    lines_.emplace_back(devices_[b][a].get(), devices_[a][b].get(), link, lines_.size());
  };
  join(0, 1, run.wan);
  for (int host = 0; host < kRegions; ++host) join(host, kCoordinator, run.regions[host].link);

  carrier_ = std::jthread([this](const std::stop_token& stop) {
    block_interruptions();
    ::setpriority(PRIO_PROCESS, 0, -10);  // A real link does not wait for a core.
    DelayLine::run(lines_, stop);
  });
}

}  // namespace farsync::bench
