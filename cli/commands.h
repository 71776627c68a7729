// The program's commands. main.cpp parses their arguments, and they print their results.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/console.h"
#include "core/run_file.h"
#include "proto/status.h"

namespace farsync::cli {

struct RunFileArguments {
  std::string path;
  std::vector<std::string> overrides;

  RunFile read() const { return read_run_file(path, overrides); }
};

void check(Console& console, const RunFileArguments& file);

struct RunArguments {
  RunFileArguments file;
  std::optional<std::string> directory;
  std::vector<std::string> command;
};
void run(Console& console, const RunArguments& arguments);

struct DemoArguments {
  std::optional<std::string> text, baseline, directory;
  int regions = 2, ranks = 2;
  std::int64_t steps = 3000, seed = 0;
  std::vector<std::string> overrides;
};
void demo(Console& console, const DemoArguments& arguments);

struct CoordinatorArguments {
  RunFileArguments file;
  std::optional<std::string> directory;
  std::string listen = "127.0.0.1:0";
  bool insecure = false;
};
void coordinator(Console& console, const CoordinatorArguments& arguments);

struct NodeArguments {
  std::string coordinator, region, host;
  bool insecure = false;
  std::vector<std::string> command;
};
void node(Console& console, const NodeArguments& arguments);

void status(Console& console, const std::string& target);

struct ExportArguments {
  std::string target, output, part;
  std::optional<std::int64_t> step;
};
void export_model(Console& console, const ExportArguments& arguments);

void bench_codec(Console& console, const std::optional<std::string>& values);

// ---- What `run`, `demo` and `coordinator` share

// The one that was asked for, or else a new one under ./runs.
std::filesystem::path choose_directory(const std::optional<std::string>& asked, const RunFile& run);

std::filesystem::path this_program();

Status run_with_progress(Console& console, const RunFile& run,
                         const std::filesystem::path& directory,
                         const std::vector<std::string>& command);

Json run_result(const Status& status, const std::filesystem::path& directory);

}  // namespace farsync::cli
