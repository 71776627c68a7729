// The settings in which the collectives over UCX are tested.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>

#include "region_agent/collectives/ucx.h"
#include "region_agent/collectives/wire.h"
#include "tests/collectives/region.h"

namespace farsync::test {
namespace {

std::unique_ptr<Collectives> without_single_copy(Collectives::Options options) {
  forbid_single_copy();
  return make_ucx_collectives(std::move(options));
}

// Each address claims that its machine has booted separately.
std::unique_ptr<Collectives> on_nodes_of_two(Collectives::Options options) {
  options.meet = [meet = options.meet, rank = options.rank](const std::string& bytes) {
    collectives::Address address = collectives::decode_address(bytes, rank);
    address.process.boot_id[0] = static_cast<char>((rank + 1) / 2);
    return meet(encode(address));
  };
  return make_ucx_collectives(std::move(options));
}

}  // namespace

const std::vector<Backend>& backends() {
  static const std::vector<Backend> kBackends = {
      {"shared memory", make_ucx_collectives},
      {"shared memory without single copy", without_single_copy},
      {"TCP within a node", make_ucx_collectives, "tcp"},
      {"several nodes", on_nodes_of_two},
  };
  return kBackends;
}

void forbid_single_copy() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(filter), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    fail("cannot install a seccomp filter");
  }
}

}  // namespace farsync::test
