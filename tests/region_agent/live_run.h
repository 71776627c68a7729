// A real coordinator and real agents in one process, with a thread for each rank. Ranks use the
// public API alone.
#pragma once

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <farsync.hpp>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "coordinator/coordinator.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace farsync::test {

class LiveRun {
 public:
  using Trainer = std::function<void(Agent&)>;

  // Its regions are r0, r1... with these numbers of ranks.
  LiveRun(const std::string& settings, std::vector<int> ranks)
      : ranks_(std::move(ranks)),
        coordinator_({.run = parse_run_file(settings + regions(), "test"),
                      .directory = scratch_.path(),
                      .announce = [](const std::string&, bool) {}}),
        status_(std::async(std::launch::async, [this] { return coordinator_.run(); })) {}

  ~LiveRun() { quit(); }

  std::string address() const { return coordinator_.endpoint().text(); }
  std::string directory() const { return scratch_.path(); }
  void quit() { coordinator_.quit("the test is over"); }

  // Runs `trainer` in every rank, and returns what each threw.
  std::vector<std::string> attempt(const Trainer& trainer) {
    std::vector<std::future<std::string>> ranks;
    for (std::size_t region = 0; region < ranks_.size(); ++region) {
      for (int rank = 0; rank < ranks_[region]; ++rank) {
        ranks.push_back(std::async(std::launch::async, [=, this] {
          return error_of([&] {
            const std::string where = address(), name = fmt::format("r{}", region);
            Agent agent(
                {0, where.c_str(), name.c_str(), rank, ranks_[region], interrupted, nullptr});
            trainer(agent);
          });
        }));
      }
    }
    std::vector<std::string> errors;
    errors.reserve(ranks.size());
    for (auto& rank : ranks) errors.push_back(rank.get());
    return errors;
  }

  // The same for a run that must finish, with one anchor.
  Status train(const Trainer& trainer) {
    for (const std::string& error : attempt(trainer)) REQUIRE(error == "(no error)");
    Status status = status_.get();
    REQUIRE(status.state == RunState::finished);
    for (const RegionStatus& region : status.regions) CHECK(region.digest == status.digest);
    return status;
  }

  int (*interrupted)(void*) = nullptr;

 private:
  std::string regions() const {
    std::string text;
    for (std::size_t i = 0; i < ranks_.size(); ++i)
      text += fmt::format("\n[[region]]\nname = 'r{}'", i);
    return text;
  }

  const std::vector<int> ranks_;
  const Scratch scratch_;
  Coordinator coordinator_;
  std::future<Status> status_;
};

}  // namespace farsync::test
