// The link to the coordinator. It connects as a node does, and leaves without enlisting, so the
// run is none the wiser.

#include <algorithm>

#include "core/units.h"
#include "launch/doctor/checks.h"
#include "wan/client.h"

namespace farsync::doctor {
namespace {

constexpr Seconds kPatience{3};  // With a closed port, as a restarting coordinator has.
constexpr Seconds kSilence{20};

}  // namespace

Finding check_coordinator(const Patient& patient) {
  const Expectations& expected = patient.expected;
  if (!expected.coordinator) return skipped("no --coordinator was given");

  EventLoop loop;
  Seconds round_trip{};
  Client client(
      loop,
      {.coordinator = *expected.coordinator,
       .role = Role::node,
       .region = expected.region,
       .security = expected.security,
       .patience = std::min(kPatience, expected.timeout / 4),
       .timeout = std::min(kSilence, expected.timeout / 2)},
      {.on_message = [](const Message&) {},
       .on_lost = [&](const Error& error) { loop.post([error] { throw Error(error); }); }});
  client.when_answered([&](Seconds took) {
    round_trip = took;
    client.close(std::nullopt, [&] { loop.stop(); });
  });
  loop.run();
  return passed(
      fmt::format("{} answered in {}", expected.coordinator->text(), format_duration(round_trip)));
}

}  // namespace farsync::doctor
