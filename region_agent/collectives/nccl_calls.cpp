#include "region_agent/collectives/nccl_calls.h"

#include <algorithm>

#include "core/error.h"
#include "region_agent/collectives/arguments.h"

namespace farsync::collectives {
namespace {

using nccl::Comm;
using nccl::Library;

// What is only moved travels as bytes.
constexpr nccl::Type kBytes = nccl::Type::u8;

nccl::Type type_of(DType type) {
  switch (type) {
    case DType::f32: return nccl::Type::f32;
    case DType::bf16: return nccl::Type::bf16;
    case DType::f16: return nccl::Type::f16;
    case DType::f64: return nccl::Type::f64;
    case DType::i64: return nccl::Type::i64;
    case DType::i32: return nccl::Type::i32;
    case DType::i8: return nccl::Type::i8;
    case DType::u8:
    case DType::boolean: return nccl::Type::u8;
    case DType::i16: break;
  }
  refuse("NCCL cannot reduce {} values: use int32, or a buffer on the CPU", name_of(type));
}

nccl::Op op_of(Reduction reduction) {
  constexpr nccl::Op kOps[] = {nccl::Op::sum, nccl::Op::mean, nccl::Op::min, nccl::Op::max};
  return kOps[static_cast<int>(reduction)];
}

void copy(const Communicator& on, const Buffer& from, const Buffer& to) {
  if (from.data != to.data) on.backend().copy(on.stream(), to.data, from.data, from.bytes());
}

}  // namespace

void check_nccl_reduction(DType type, Reduction reduction) {
  check_reduction(type, reduction);
  type_of(type);
}

void NcclCalls::all_reduce(Communicator& on, const Buffer& values, Reduction reduction) const {
  if (ranks == 1 || values.count == 0) return;
  on.launch([&](const Library& nccl, Comm comm, void* stream) {
    nccl.check(nccl.ncclAllReduce(values.data, values.data, values.count, type_of(values.type),
                                  op_of(reduction), comm, stream));
  });
}

void NcclCalls::reduce_scatter(Communicator& on, const Buffer& values, const Buffer& share,
                               Reduction reduction) const {
  if (ranks == 1 || values.count == 0) return copy(on, values, share);
  on.launch([&](const Library& nccl, Comm comm, void* stream) {
    nccl.check(nccl.ncclReduceScatter(values.data, share.data, share.count, type_of(values.type),
                                      op_of(reduction), comm, stream));
  });
}

void NcclCalls::all_gather(Communicator& on, const Buffer& share, const Buffer& values) const {
  if (ranks == 1 || values.count == 0) return copy(on, share, values);
  on.launch([&](const Library& nccl, Comm comm, void* stream) {
    nccl.check(nccl.ncclAllGather(share.data, values.data, share.bytes(), kBytes, comm, stream));
  });
}

// All in one group, so that no rank's send waits behind a receive that waits for it.
void NcclCalls::all_to_all(Communicator& on, std::span<const Parcel> sends,
                           std::span<const Parcel> receives) const {
  auto own_receive = receives.begin();
  for (const Parcel& send : sends) {
    if (send.peer != rank) continue;
    own_receive = std::ranges::find(own_receive, receives.end(), rank, &Parcel::peer);
    copy(on, send.buffer, own_receive++->buffer);
  }

  const auto travels = [&](const Parcel& each) {
    return each.peer != rank && each.buffer.count > 0;
  };
  if (std::ranges::none_of(sends, travels) && std::ranges::none_of(receives, travels)) return;
  on.launch([&](const Library& nccl, Comm comm, void* stream) {
    for (const Parcel& send : sends) {
      if (!travels(send)) continue;
      const Buffer& from = send.buffer;
      nccl.check(nccl.ncclSend(from.data, from.bytes(), kBytes, send.peer, comm, stream));
    }
    for (const Parcel& receive : receives) {
      if (!travels(receive)) continue;
      const Buffer& to = receive.buffer;
      nccl.check(nccl.ncclRecv(to.data, to.bytes(), kBytes, receive.peer, comm, stream));
    }
  });
}

void NcclCalls::broadcast(Communicator& on, const Buffer& values, int root) const {
  if (ranks == 1 || values.count == 0) return;
  on.launch([&](const Library& nccl, Comm comm, void* stream) {
    nccl.check(
        nccl.ncclBroadcast(values.data, values.data, values.bytes(), kBytes, root, comm, stream));
  });
}

}  // namespace farsync::collectives
