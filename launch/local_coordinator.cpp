#include "launch/local_coordinator.h"

#include "core/whole_file.h"
#include "store/run_directory.h"

namespace farsync {
namespace {

constexpr Seconds kAddressPoll{0.01}, kProgressPeriod{0.5};
constexpr Seconds kScriptPoll{0.05};  // How late a script of link events may start.
constexpr int kMaxDeaths = 10;

}  // namespace

void LocalCoordinator::start(const RunFile& run, const std::optional<Endpoint>& page,
                             const std::optional<Endpoint>& metrics) {
  if (page) page_.emplace(*page);
  if (metrics) metrics_.emplace(*metrics);
  std::error_code error;
  create_directories(directory_, error);
  if (error) refuse("cannot make the directory {}: {}", directory_.string(), error.message());
  period_ = run.events.empty() ? kProgressPeriod : kScriptPoll;
  amend(run);
  spawn();
  await_address(monotonic_now() + run.coordinator.wait);  // It may have a long log to replay.
}

void LocalCoordinator::amend(const RunFile& run) const {
  RunFile launched = run;
  for (RegionSettings& region : launched.regions) {
    if (region.state_dir.empty()) region.state_dir = directory_ / "state" / region.name;
  }
  write_whole_file(run_file(), to_toml(launched));
}

void LocalCoordinator::spawn() {
  std::vector<std::string> line{"coordinator",   run_file(), "--listen",
                                address_.text(), "--dir",    directory_};
  line.insert(line.end(), {"--page", page_ ? page_->endpoint().text() : "off"});
  if (metrics_) line.insert(line.end(), {"--metrics", metrics_->endpoint().text()});
  pid_ = services_.start("the coordinator", "coordinator", {.arguments = std::move(line)},
                         std::bind_front(&LocalCoordinator::on_exit, this));
}

void LocalCoordinator::await_address(Time deadline) {
  if (const std::optional<std::string> address = live_address(directory_)) {
    address_ = Endpoint::parse(*address);
    follow();
    handlers_.on_listening(address_);
  } else if (monotonic_now() < deadline) {
    timer_.after(kAddressPoll, [this, deadline] { await_address(deadline); });
  } else {
    fail("the coordinator did not start to listen; `coordinator.wait` sets how long it may take");
  }
}

// If the coordinator is lost, its exit will say why.
void LocalCoordinator::follow() {
  const auto ask_again = [this] {
    if (stop_) client_->send(*stop_);
  };
  client_.emplace(
      loop_,
      Client::Options{
          .coordinator = address_, .role = Role::operator_, .patience = kCoordinatorStartup},
      Client::Handlers{.on_message = std::bind_front(&LocalCoordinator::receive, this),
                       .on_lost = [](const Error&) {},
                       .on_dropped = [](const std::string&) {},
                       .on_reconnected = ask_again});
  timer_.every(period_, [this] { client_->send(StatusRequest{}); });
}

void LocalCoordinator::receive(const Message& message) {
  const auto* status = std::get_if<Status>(&message);
  if (status == nullptr) return;
  if (std::exchange(round_, status->round) != status->round) deaths_in_a_row_ = 0;
  handlers_.on_status(*status);
}

void LocalCoordinator::stop(const std::string& failure) {
  if (!stop_ || !failure.empty()) client_->send(stop_.emplace(Stop{failure}));
}

void LocalCoordinator::release() {
  released_ = true;
  timer_.cancel();
  if (client_) client_->close();
}

void LocalCoordinator::on_exit(const Services::Ending& ending) {
  pid_ = 0;
  const bool killed = ending.exit.signal != 0 && !released_;
  if (killed && ++deaths_in_a_row_ < kMaxDeaths) {
    services_.note(ending.description + ", and is started again");
    return spawn();
  }
  release();
  const std::string again = fmt::format(", {} times with no round between them", kMaxDeaths);
  handlers_.on_exit({ending.exit, ending.description + (killed ? again : "")});
}

}  // namespace farsync
