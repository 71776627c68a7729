#include "cli/watch.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <sstream>

#include "cli/status_view.h"
#include "core/error.h"
#include "core/units.h"
#include "store/inspect.h"
#include "store/run_directory.h"
#include "wan/client.h"
#include "wan/reader.h"

namespace farsync::cli {
namespace {

constexpr Seconds kPeriod{1}, kStale{3}, kPatience{60};

bool is_over(const Status& status) {
  return status.state != RunState::joining && status.state != RunState::running;
}

// As when `head` has had its lines.
bool nobody_reads() {
  pollfd output{.fd = STDOUT_FILENO};
  return ::poll(&output, 1, 0) > 0;
}

// Lines at the bottom of a terminal. It sets no mode that Ctrl-C could leave behind.
class Screen {
 public:
  // What wrapped or scrolled away could not be erased, so the text is cut to fit.
  void show(const std::string& text) {
    winsize size{};
    const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1;
    const int room = known ? size.ws_row - 1 : 23;
    std::string frame = lines_ > 0 ? fmt::format("\r\x1b[{}A", lines_) : "";
    frame += "\x1b[J\x1b[?7l";
    std::istringstream lines(text);
    lines_ = 0;
    for (std::string line; lines_ < room && std::getline(lines, line); ++lines_) {
      frame += line + "\n";
    }
    std::fputs((frame + "\x1b[?7h").c_str(), stderr);
  }

 private:
  int lines_ = 0;
};

class Watcher {
 public:
  Watcher(Console& console, const Target& target, Status first)
      : console_(console), target_(target), status_(std::move(first)) {}

  Status run() {
    if (is_address(target_.where)) connect();
    draw();
    timer_.every(kPeriod, [this] { tick(); });
    loop_.run();
    if (terminal_) screen_.show("");
    return status_;
  }

 private:
  // One connection throughout, since only the coordinator's last words tell an end from a crash.
  void connect() {
    client_.emplace(loop_,
                    Client::Options{.coordinator = Endpoint::parse(target_.where),
                                    .security = target_.security,
                                    .patience = kPatience},
                    Client::Handlers{.on_message = std::bind_front(&Watcher::receive, this),
                                     .on_lost = [](const Error& error) { throw error; },
                                     .on_dropped = [](const std::string&) {},
                                     .on_reconnected = [] {}});
  }

  void receive(const Message& message) {
    if (const auto* status = std::get_if<Status>(&message)) {
      take(*status);
    } else if (const auto* halt = std::get_if<Halt>(&message)) {
      const bool finished = halt->reason.ends_with(name_of(RunState::finished));
      status_.state = !halt->asked_for ? RunState::failed
                      : finished       ? RunState::finished
                                       : RunState::stopped;
      status_.reason = finished ? "" : halt->reason;
      loop_.stop();
    }
  }

  void tick() {
    if (client_) {
      client_->send(StatusRequest{});
    } else if (const Status logged = read_status(*open_run(target_.where));
               is_over(logged) || live_address(target_.where)) {
      take(logged);
    }
    if (nobody_reads()) return loop_.stop();
    if (silence() > kPatience) {
      fail("the coordinator has not answered for {}", format_duration(kPatience));
    }
    if (silence() > kStale) draw();
  }

  void take(const Status& status) {
    status_ = status;
    heard_ = monotonic_now();
    if (is_over(status)) return loop_.stop();
    draw();
  }

  Seconds silence() const { return monotonic_now() - heard_; }

  void draw() {
    const std::string line = silence() > kStale ? "stale: the coordinator does not answer"
                                                : printable(progress_.update(status_));
    if (terminal_) {
      screen_.show(line + "\n\n" + describe(status_));
    } else if (std::exchange(last_line_, line) != line) {
      console_.line(Output::out, line);
    }
  }

  Console& console_;
  const Target& target_;
  Status status_;
  Time heard_ = monotonic_now();

  const bool terminal_ = ::isatty(STDOUT_FILENO) != 0 && ::isatty(STDERR_FILENO) != 0;
  Screen screen_;
  ProgressLine progress_;
  std::string last_line_;

  EventLoop loop_;
  Timer timer_{loop_};
  std::optional<Client> client_;
};

}  // namespace

Status watch(Console& console, const Target& target) {
  Status first = fetch_status(target.where, target.security);
  return is_over(first) ? first : Watcher(console, target, std::move(first)).run();
}

}  // namespace farsync::cli
