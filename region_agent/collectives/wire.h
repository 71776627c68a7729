// What the ranks of a region tell each other: an address when they meet, and a header with each
// message. Both travel as they lie in memory, and the address's version covers both.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "region_agent/collectives/collectives.h"
#include "region_agent/collectives/process.h"

namespace farsync::collectives {

struct Address {
  Process process;
  std::string worker;  // UCX's own.
};

std::string encode(const Address& address);
Address decode_address(std::string_view bytes, int rank);

enum class Collective : std::uint8_t {
  greeting,
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  broadcast,
};

// What every rank must agree on about an operation.
struct Signature {
  Collective collective{};
  DType type{};
  Reduction reduction{};
  std::int32_t root = 0;
  std::int64_t count = 0;

  bool operator==(const Signature&) const = default;
};

// "an all-reduce (mean) of 100 fp32 values"
std::string describe(const Signature& signature);

enum class Purpose : std::uint8_t {
  data,
  receipt,   // The sender has done its part of the operation.
  waiting,   // The sender is alive, and has been held up for a while.
  farewell,  // The sender will not complete the operation or any later one. Its text says why.
};

struct Header {
  std::int64_t operation = 0;  // The greeting is 0.
  std::int64_t sequence = 0;   // Counts the data and receipts from one rank to another.
  std::int64_t count = 0;
  std::int32_t root = 0;
  std::int32_t sender = 0;
  Purpose purpose{};
  Collective collective{};
  DType type{};
  Reduction reduction{};
  std::uint32_t reserved = 0;

  Signature signature() const { return {collective, type, reduction, root, count}; }

  bool is_valid(std::size_t ranks) const {
    return static_cast<std::size_t>(sender) < ranks && purpose <= Purpose::farewell &&
           collective <= Collective::broadcast && type <= DType::boolean &&
           reduction <= Reduction::max;
  }
};

// The first message of an all-to-all: the parcels that one rank has for another.
struct Manifest {
  std::int64_t parcels = 0;
  std::int64_t bytes = 0;
  std::uint64_t hash = 0;  // Of their counts, types and devices, in order.

  void add(const Buffer& parcel);
  bool operator==(const Manifest&) const = default;
};

static_assert(std::endian::native == std::endian::little);
static_assert(std::has_unique_object_representations_v<Process>);
static_assert(std::has_unique_object_representations_v<Header>);
static_assert(std::has_unique_object_representations_v<Manifest>);

}  // namespace farsync::collectives
