// The `farsync` program: its commands and its exit status.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <span>

#include "cli/parser.h"
#include "core/error.h"

namespace farsync::cli {
namespace {

// In the order of `--help`.
void add_commands(Parser& parser) {
  add_running(parser);
  add_launching(parser);
  add_planning(parser);
  add_operating(parser);
  add_credentials(parser);
  add_doctor(parser);
  add_benchmarks(parser);
}

// A coordinator has a socket or more for every rank.
void allow_many_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace
}  // namespace farsync::cli

int main(int argc, char** argv) {
  using namespace farsync;
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  cli::allow_many_files();

  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto dashes = std::ranges::find(words, "--");
  const std::span<const std::string> arguments(words.begin(), dashes);
  cli::Console console(std::ranges::count(arguments, "--json") > 0);
  try {
    cli::Parser parser({dashes == words.end() ? dashes : dashes + 1, words.end()});
    cli::add_commands(parser);
    parser.run(console, arguments);
    return 0;
  } catch (const Error& error) {
    console.error(error.what());
    return error.cause() == Error::Cause::bad_input ? 2 : 1;
  } catch (const std::exception& error) {
    console.error(error.what());
    return 1;
  }
}
