#include "cli/parser.h"

#include "core/error.h"
#include "core/words.h"

namespace farsync::cli {
namespace {

void refuse_extra(const CLI::App& app, const std::string& word, Takes takes) {
  const std::string start = fmt::format("`{}` does not take {}", app.get_name(), in_quotes(word));
  std::vector<std::string_view> names;
  for (const CLI::Option* option : app.get_options()) {
    names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  }
  if (word.starts_with("--")) {
    const auto nearest = nearest_word(word.substr(2, word.find('=') - 2), names);
    if (nearest) refuse("{}: did you mean --{}?", start, *nearest);
  } else if (takes != Takes::no_command) {
    refuse("{}: put `--` before the training command", start);
  }
  refuse("{} (see --help)", start);
}

void check_command_name(const CLI::App& parent, std::span<const std::string> words) {
  std::vector<std::string_view> names;
  for (const CLI::App* each : parent.get_subcommands({})) {
    if (!words.empty() && each->get_name() == words[0])
      return check_command_name(*each, words.subspan(1));
    names.emplace_back(each->get_name());
  }
  if (names.empty() || (!words.empty() && words[0].starts_with('-'))) return;
  if (words.empty())
    refuse("`{}` needs one of these: {} (see --help)", parent.get_name(), listed(names));
  if (const auto nearest = nearest_word(words[0], names)) {
    refuse("there is no command {}: did you mean `{}`?", in_quotes(words[0]), *nearest);
  }
  refuse("there is no command {}, only {}", in_quotes(words[0]), listed(names));
}

}  // namespace

Parser::Parser(std::vector<std::string> command) : command_(std::move(command)) {
  root_.set_version_flag("--version", "farsync " FARSYNC_VERSION);
  root_.require_subcommand(1);
}

CLI::App& Parser::add(CLI::App& parent, const std::string& name, const std::string& summary,
                      const Action& action, Takes takes) {
  CLI::App& app = *parent.add_subcommand(name, summary);
  app.allow_extras();  // So that `refuse_extra` can say more than CLI11 would.
  app.add_flag("--json")->disable_flag_override()->description(
      "Print one JSON object, and all else to standard error");
  app.callback([=, this, &app] {
    for (const std::string& word : app.remaining()) refuse_extra(app, word, takes);
    if (takes == Takes::command && command_.empty()) {
      refuse("`{}` needs the training command after `--`, as in: -- python train.py", name);
    }
    if (takes == Takes::no_command && !command_.empty())
      refuse("`{}` takes nothing after `--`", name);
    action_ = action;
  });
  if (takes != Takes::no_command) {
    app.footer("The training command follows `--`. In it, {region} becomes the region's name.");
  }
  return app;
}

void Parser::run(Console& console, std::span<const std::string> arguments) {
  const std::string ask_for_help[] = {"--help"};
  if (arguments.empty() || arguments.front() == "help") arguments = ask_for_help;
  check_command_name(root_, arguments);
  try {
    root_.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& help) {
    root_.exit(help);
    return;
  } catch (const CLI::ParseError& error) {
    refuse("{} (see --help)", error.what());
  }
  action_(console);
}

void add_overrides(CLI::App& app, std::vector<std::string>& overrides) {
  app.add_option("--set", overrides, "Override a key of the run file, as in sync.every=100")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_run_file(CLI::App& app, RunFileArguments& file) {
  app.add_option("RUN.toml", file.path, "The run file")->required();
  add_overrides(app, file.overrides);
}

void add_directory(CLI::App& app, std::optional<std::string>& directory) {
  app.add_option("--dir", directory, "The run's directory; by default a new one under ./runs");
}

void add_security(CLI::App& app, Security& security, const std::string& whose) {
  app.add_option(
         "--credentials", security.credentials,
         fmt::format("The directory of {} credentials; by default $FARSYNC_CREDENTIALS", whose))
      ->type_name("DIR");
  app.add_flag("--insecure", security.insecure, "Go beyond loopback without credentials");
}

void add_target(CLI::App& app, TargetArguments& target) {
  app.add_option("RUN", target.name, "A run's directory, or its coordinator's HOST:PORT")
      ->required();
  add_security(app, target.security, "your");
}

}  // namespace farsync::cli
