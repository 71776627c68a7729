#include "core/units.h"

#include <rapidcheck.h>

#include <cmath>
#include <utility>

#include "tests/support/checks.h"

namespace farsync {
namespace {

template <class Result>
using Cases = std::initializer_list<std::pair<std::string, Result>>;

TEST_CASE("durations are read as people write them") {
  for (const auto& [text, seconds] : Cases<double>{{"100ms", 0.1},
                                                   {"103 MS", 0.103},
                                                   {"1.1ms", 0.0011},
                                                   {"250us", 250e-6},
                                                   {"250\u00a0\u00b5s", 250e-6},
                                                   {" 2 minutes ", 120},
                                                   {"10m", 600},
                                                   {"1.1h", 3960},
                                                   {"1h30m", 5400},
                                                   {"3 min 20 s", 200},
                                                   {".5s", 0.5},
                                                   {"1e3 sec", 1000},
                                                   {"1_000s", 1000},
                                                   {"2 Days", 172'800},
                                                   {"0", 0},
                                                   {"3650d", 315'360'000}}) {
    CHECK(parse_duration(text).count() == seconds);
  }
}

TEST_CASE("bandwidths are read as people write them") {
  for (const auto& [text, bits] : Cases<double>{{"10 Gbps", 1e10},
                                                {"10gbps", 1e10},
                                                {"1Gbit/s", 1e9},
                                                {"100mbit", 1e8},
                                                {"100 Mb/s", 1e8},
                                                {"100 MB/s", 8e8},
                                                {"100 MBps", 8e8},
                                                {"64 kb/s", 64e3},
                                                {"1.5GiB/s", 12 * 0x1p30},
                                                {"1 Mibit/s", 0x1p20},
                                                {"2 GBit/sec", 2e9},
                                                {"3 Mbytes/s", 24e6},
                                                {"1e9 bps", 1e9},
                                                {"0", 0}}) {
    CHECK(parse_bandwidth(text) == bits);
  }
}

TEST_CASE("counts are read as people write them") {
  for (const auto& [text, count] : Cases<std::int64_t>{{"1.3B", 1'300'000'000},
                                                       {"7b", 7'000'000'000},
                                                       {"124M", 124'000'000},
                                                       {"1.1 million", 1'100'000},
                                                       {"111K", 111'000},
                                                       {"1e9", 1'000'000'000},
                                                       {"124_439_808", 124'439'808}}) {
    CHECK(parse_count(text) == count);
  }
}

TEST_CASE("a quantity that is ambiguous or wrong is refused with the fix") {
  for (const auto& wrong : Cases<const char*>{{"100", R"(write "100s" for seconds, or "100ms")"},
                                              {"1,5s", "decimals with a point"},
                                              {"10M", R"(write "min")"},
                                              {"-1s", "is negative"},
                                              {"3651d", "limit of 3650d"},
                                              {"1e300s", "limit of 3650d"},
                                              {"", "not a duration"},
                                              {"1h30", "not a duration"},
                                              {"1:30", "not a duration"},
                                              {"1s 1h", "not a duration"},
                                              {"1 000 ms", "not a duration"},
                                              {"inf s", "not a duration"},
                                              {"nan", "not a duration"},
                                              {"1Gbps", "not a duration"}}) {
    CHECK_ERROR(parse_duration(wrong.first), wrong.second);
  }
  for (const auto& wrong :
       Cases<const char*>{{"100", R"("100Mbit/s" or "100Gbit/s")"},
                          {"1e9", R"(write "1Gbit/s")"},
                          {"10G", R"("10Gbit/s" for bits a second, or "10GB/s" for bytes)"},
                          {"100 mb/s", "ambiguous"},
                          {"1 GBPS", "ambiguous"},
                          {"1GB", "ambiguous"},
                          {"1,000 Mbps", "without commas"},
                          {"1e300 Tbps", "not a bandwidth"},
                          {"1e400", "not a bandwidth"},
                          {"100ms", "not a bandwidth"}}) {
    CHECK_ERROR(parse_bandwidth(wrong.first), wrong.second);
  }
  CHECK_ERROR(parse_count("1.3"), "not a whole number");
  CHECK_ERROR(parse_count("1,3B"), "ambiguous");
  CHECK_ERROR(parse_count("1e30"), "limit");
  CHECK_ERROR(parse_count("2 GB"), "not a count");
  CHECK_ERROR(parse_number("1e999"), "not a finite number");
  CHECK_ERROR(parse_number("0.5x"), "not a finite number");
}

TEST_CASE("messages round to three digits, and carry into the next unit") {
  for (const auto& [text, seconds] : Cases<double>{{"0 s", 0},
                                                   {"250 us", 250e-6},
                                                   {"103 ms", 0.1034},
                                                   {"1 s", 0.9997},
                                                   {"4.2 s", 4.2},
                                                   {"1 min", 59.97},
                                                   {"3 min 20 s", 200.2},
                                                   {"1 h", 3599.7},
                                                   {"1 h 30 min", 5410},
                                                   {"1 d", 86'399},
                                                   {"2 d 3 h", 183'700},
                                                   {"-2 s", -2}}) {
    CHECK(format_duration(Seconds{seconds}) == text);
  }
  CHECK(format_bandwidth(1e8) == "100 Mbit/s");
  CHECK(format_bandwidth(999.9e6) == "1 Gbit/s");
  CHECK(format_bytes(0) == "0 B");
  CHECK(format_bytes(19.24e6) == "19.2 MB");
  CHECK(format_bytes(2.5e15) == "2500 TB");
}

TEST_CASE("exact text is short for round values") {
  CHECK(exact_duration(Seconds{0.103}) == "103ms");
  CHECK(exact_duration(Seconds{90}) == "90s");
  CHECK(exact_duration(Seconds{5400}) == "90min");
  CHECK(exact_bandwidth(2.5e9) == "2.5Gbit/s");
  CHECK(exact_bandwidth(1e15) == "1000Tbit/s");
  CHECK(exact_count(1'300'000'000) == "1.3B");
  CHECK(exact_count(124'439'808) == "124439808");
}

TEST_CASE("exact text reads back as the same bits") {
  CHECK(rc::check([] {
    const auto bits = *rc::gen::resize(100, rc::gen::inRange<std::int64_t>(0, 1LL << 53));
    for (int exponent = -100; exponent <= -25; exponent += 3) {
      const double value = std::ldexp(bits, exponent);
      RC_ASSERT(parse_duration(exact_duration(Seconds{value})).count() == value);
      RC_ASSERT(parse_bandwidth(exact_bandwidth(value * 0x1p30)) == value * 0x1p30);
    }
    RC_ASSERT(parse_count(exact_count(bits)) == bits);
  }));
}

}  // namespace
}  // namespace farsync
