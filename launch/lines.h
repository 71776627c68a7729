// Cuts a process's output into lines, so that each can be labelled.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace farsync {

enum class Output { out, err };

class Lines {
 public:
  explicit Lines(std::function<void(std::string_view)> on_line) : on_line_(std::move(on_line)) {}

  // A progress bar redraws its line after a carriage return. As on a terminal, the last one stays.
  void feed(std::string_view text) {
    for (const char c : text) {
      const bool redrawn = std::exchange(returned_, c == '\r');
      if (c == '\n') {
        emit();
      } else if (c != '\r') {
        if (redrawn) line_.clear();
        line_ += c;
        if (line_.size() == kLongest) emit();
      }
    }
  }

  void flush() {
    if (!line_.empty()) emit();
  }

 private:
  static constexpr std::size_t kLongest = 1 << 20;

  void emit() {
    on_line_(line_);
    line_.clear();
  }

  std::function<void(std::string_view)> on_line_;
  std::string line_;
  bool returned_ = false;
};

}  // namespace farsync
