// The program's output. With --json, standard output is kept for the one object at the end.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "core/time.h"
#include "launch/lines.h"

namespace farsync::cli {

using Json = nlohmann::ordered_json;

class Console {
 public:
  explicit Console(bool json);

  bool wants_json() const { return json_; }

  void line(Output output, std::string_view text);
  void note(std::string_view text) { line(Output::err, text); }

  // On a terminal, a line that stays at the bottom and is redrawn. Elsewhere, one now and then.
  void progress(const std::string& text);
  void end_progress();

  // What a command ends with: the object with --json, and otherwise the text.
  void result(const Json& object, std::string_view text);
  void error(std::string_view message);

 private:
  void erase_progress() const;
  void draw_progress() const;

  const bool json_, terminal_;
  std::string progress_;
  Time next_progress_line_;
};

// With control characters made visible, so that a name or a reason cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace farsync::cli
