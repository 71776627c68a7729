#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "core/descriptor.h"
#include "core/error.h"

namespace farsync::cli {
namespace {

constexpr Seconds kProgressLinePeriod{5};

// False if the text was lost. A reader that has gone away, like `head`, did not want it.
bool write(std::FILE* file, std::string_view text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  return (written && std::fflush(file) == 0) || errno == EPIPE;
}

std::string text_of(const Json& object) {
  return object.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

Console::Console(bool json)
    : json_(json),
      terminal_(::isatty(STDERR_FILENO) != 0),
      next_progress_line_(monotonic_now() + kProgressLinePeriod) {}

void Console::line(Output output, std::string_view text) {
  erase_progress();
  write(output == Output::out && !json_ ? stdout : stderr, fmt::format("{}\n", text));
  draw_progress();
}

void Console::progress(const std::string& text) {
  if (terminal_) {
    erase_progress();
    progress_ = printable(text);
    draw_progress();
  } else if (monotonic_now() >= next_progress_line_) {
    next_progress_line_ = monotonic_now() + kProgressLinePeriod;
    note(printable(text));
  }
}

void Console::end_progress() {
  erase_progress();
  progress_.clear();
}

void Console::erase_progress() const {
  if (!progress_.empty()) write(stderr, "\r\x1b[K");
}

void Console::draw_progress() const {
  if (progress_.empty()) return;
  winsize size{};  // A line that wrapped could not be erased.
  const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1;
  write(stderr, std::string_view(progress_).substr(0, known ? size.ws_col - 1 : 79));
}

void Console::result(const Json& object, std::string_view text) {
  end_progress();
  if (!write(stdout, json_ ? text_of(object) : std::string(text))) {
    fail("cannot write to standard output: {}", errno_text());
  }
}

void Console::error(std::string_view message) {
  end_progress();
  note(fmt::format("{}{}", kErrorPrefix, printable(message)));
  if (json_) write(stdout, text_of({{"error", message}}));
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return result;
}

}  // namespace farsync::cli
