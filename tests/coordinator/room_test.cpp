#include <future>

#include "coordinator/coordinator.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"
#include "wan/client.h"

namespace farsync::test {
namespace {

// What a region of one rank hears last, when it joins with a model of so many values.
std::string answer_to(const Endpoint& coordinator, std::int64_t values) {
  EventLoop loop;
  std::string answer;
  const auto end_with = [&](std::string_view words) {
    answer = words;
    loop.stop();
  };
  Client client(loop, {coordinator, Role::rank, "eu"},
                {.on_message =
                     [&](const Message& message) {
                       if (std::holds_alternative<Upload>(message)) end_with("send the anchor");
                     },
                 .on_lost = [&](const Error& error) { end_with(error.what()); }});
  client.send(Meet{.token = Token(values)});
  client.send(Model{{{"w", {values}}}});
  client.send(Join{});
  loop.run();
  return answer;
}

TEST_CASE("a model that the coordinator has no memory for is refused, and the run goes on") {
  const Scratch scratch;
  Coordinator coordinator({.run = parse_run_file("[[region]]\nname = 'eu'", "test"),
                           .directory = scratch.path(),
                           .announce = [](const std::string&, bool) {}});
  const auto status = std::async(std::launch::async, [&] { return coordinator.run(); });
  CHECK_CONTAINS(answer_to(coordinator.endpoint(), kMaxValues),
                 "the model's anchor and layout take 4.4 TB, and the coordinator has");
  CHECK(answer_to(coordinator.endpoint(), 1000) == "send the anchor");
  coordinator.quit("the test is over");
  status.wait();
}

}  // namespace
}  // namespace farsync::test
