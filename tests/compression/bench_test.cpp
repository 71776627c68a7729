// The codec benchmark does the work that it reports on.
#include "cli/bench/codec.h"
#include "cli/bench/read_only.h"
#include "tests/compression/chunks.h"
#include "tests/support/checks.h"

namespace farsync::test {
namespace {

TEST_CASE("the read-only loop reads every value of both arrays") {
  const Floats a = gaussian(3 * kBlockValues, 1, 1), b = gaussian(3 * kBlockValues, 1, 2);
  std::uint32_t wanted = 0;
  for (std::size_t i = 0; i < a.size(); ++i)
    wanted ^= arithmetic::bits_of(a[i]) ^ arithmetic::bits_of(b[i]);
  for (const int distance : bench::kPrefetchDistances)
    CHECK(bench::read_only(a, b, distance) == wanted);
}

TEST_CASE("the benchmark has a row for each codec, at a size that no chunk divides") {
  const bench::CodecResults results = bench::measure_codecs(270'000);
  CHECK(results.values == 1055 * kBlockValues);
  REQUIRE(results.codecs.size() == std::size(kCodecs));
  CHECK(results.codecs.front().bits_per_value == doctest::Approx(32).epsilon(0.001));
  CHECK(results.codecs[static_cast<int>(Codec::int4)].bits_per_value ==
        doctest::Approx(3.35).epsilon(0.01));
  REQUIRE(!results.budgets.empty());
  for (const auto& row : results.budgets) {
    CHECK(std::abs(row.bits_per_value / row.rate.bits - 1) < 0.05);
    CHECK(std::abs(row.entropy / row.bits_per_value - 0.975) < 0.025);
  }
}

TEST_CASE("the benchmark refuses a size past its limits") {
  CHECK_ERROR(bench::measure_codecs(0), "values, not 0");
  CHECK_ERROR(bench::measure_codecs(bench::kMaxCodecValues + 1), "from 1 to 268435456 values");
  CHECK_ERROR(bench::use_instruction_set("AVX9"), "no instruction set \"AVX9\": it has");
}

}  // namespace
}  // namespace farsync::test
