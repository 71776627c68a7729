#include "region_agent/collectives/wire.h"

#include <cstring>

#include "core/error.h"
#include "core/random.h"

namespace farsync::collectives {
namespace {

constexpr std::string_view kVersion = "farsync-ucx-1\n";

std::string_view name_of(Reduction reduction) {
  constexpr std::string_view kNames[] = {"sum", "mean", "min", "max"};
  return kNames[static_cast<int>(reduction)];
}

}  // namespace

std::string encode(const Address& address) {
  return std::string(kVersion)
      .append(reinterpret_cast<const char*>(&address.process), sizeof address.process)
      .append(address.worker);
}

Address decode_address(std::string_view bytes, int rank) {
  if (!bytes.starts_with(kVersion) || bytes.size() <= kVersion.size() + sizeof(Process)) {
    fail("rank {}'s address cannot be read: does every rank have the same version of farsync?",
         rank);
  }
  bytes.remove_prefix(kVersion.size());
  Address address{.worker = std::string(bytes.substr(sizeof(Process)))};
  std::memcpy(&address.process, bytes.data(), sizeof(Process));
  return address;
}

std::string describe(const Signature& signature) {
  const std::string values = fmt::format("{} {} values", signature.count, name_of(signature.type));
  const std::string_view reduction = name_of(signature.reduction);
  switch (signature.collective) {
    case Collective::greeting: return "the greeting";
    case Collective::all_reduce: return fmt::format("an all-reduce ({}) of {}", reduction, values);
    case Collective::reduce_scatter:
      return fmt::format("a reduce-scatter ({}) of {}", reduction, values);
    case Collective::all_gather: return fmt::format("an all-gather of {}", values);
    case Collective::all_to_all: return "an all-to-all";
    case Collective::broadcast:
      return fmt::format("a broadcast of {} from rank {}", values, signature.root);
  }
  return "an unknown collective";
}

void Manifest::add(const Buffer& parcel) {
  ++parcels;
  bytes += static_cast<std::int64_t>(parcel.bytes());
  hash = scramble(hash + (parcel.count << 8) + static_cast<std::uint8_t>(parcel.type) + 1);
  if (parcel.count > 0 && !parcel.stream.on_host()) hash = scramble(hash);
}

}  // namespace farsync::collectives
