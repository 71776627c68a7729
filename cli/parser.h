// The command line. The files in arguments/ each add the commands of one area.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/whole_number.h"

namespace farsync::cli {

// Whether a training command follows `--`.
enum class Takes { no_command, command, either };

class Parser {
 public:
  using Action = std::function<void(Console&)>;

  // `command` is what follows "--". CLI11 never sees it, as it would split "[a,b]".
  explicit Parser(std::vector<std::string> command);

  CLI::App& root() { return root_; }
  const std::vector<std::string>& command() const { return command_; }

  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& summary,
                const Action& action, Takes takes = Takes::no_command);
  CLI::App& add(const std::string& name, const std::string& summary, const Action& action,
                Takes takes = Takes::no_command) {
    return add(root_, name, summary, action, takes);
  }

  // A place to parse into, which lasts until the action has run.
  template <typename Arguments>
  Arguments& keep() {
    return *static_cast<Arguments*>(kept_.emplace_back(std::make_shared<Arguments>()).get());
  }

  // Runs the action of the command that `arguments` name.
  void run(Console& console, std::span<const std::string> arguments);

 private:
  const std::vector<std::string> command_;
  CLI::App root_{"Train one model in several regions.", "farsync"};
  std::vector<std::shared_ptr<void>> kept_;
  Action action_;
};

// ---- The areas

void add_running(Parser& parser);
void add_planning(Parser& parser);
void add_operating(Parser& parser);
void add_credentials(Parser& parser);
void add_doctor(Parser& parser);
void add_launching(Parser& parser);
void add_benchmarks(Parser& parser);

// ---- Options that several commands share

void add_overrides(CLI::App& app, std::vector<std::string>& overrides);
void add_run_file(CLI::App& app, RunFileArguments& file);
void add_directory(CLI::App& app, std::optional<std::string>& directory);
void add_target(CLI::App& app, TargetArguments& target);

// `--credentials` and `--insecure`. `whose` is as in "the region's".
void add_security(CLI::App& app, Security& security, const std::string& whose);

void add_number(CLI::App& app, const std::string& name, auto& value, std::uint64_t least,
                std::uint64_t most, const std::string& summary) {
  app.add_option(name, value, summary)->transform(whole_number(least, most))->capture_default_str();
}

}  // namespace farsync::cli
