#include "core/run_file/toml.h"

#include <toml++/toml.h>

#include <algorithm>
#include <span>
#include <sstream>

#include "core/error.h"
#include "core/utf8.h"
#include "core/words.h"

namespace farsync::run_file {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kNoBreakSpace = "\u00a0";
constexpr int kMaxKeyParts = 8;
constexpr int kMaxEntries = 20'000;

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    lines.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return lines;
}

bool is_bare_key(std::string_view key) {
  return !key.empty() && key.size() <= 80 &&
         lowercase(key).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") == kNowhere;
}

// The length of the string or comment at the front of `text`, or 0 if there is none.
std::size_t opaque_length(std::string_view text) {
  const char first = text.front();
  if (first == '#') return std::min(text.find('\n'), text.size());
  if (first != '"' && first != '\'') return 0;
  const bool multiline = text.starts_with(std::string(3, first));
  const std::string_view quotes = text.substr(0, multiline ? 3 : 1);
  std::size_t end = quotes.size();
  while (end < text.size() && !text.substr(end).starts_with(quotes)) {
    if (!multiline && text[end] == '\n') return end;
    end += first == '"' && text[end] == '\\' ? 2 : 1;
  }
  return std::min(multiline ? text.find_first_not_of(first, end) : end + 1, text.size());
}

// What the author of a line that does not parse most likely has to do, or "".
std::string likely_fix(std::string_view line) {
  const auto has = [&](std::string_view part) { return line.find(part) != kNowhere; };
  if (has("\u201c") || has("\u201d") || has("\u2018") || has("\u2019")) {
    return "use straight quotes (\"), not curly ones";
  }
  if (has("\r")) return "save the file with LF or CRLF line ends";
  if (line.starts_with("```")) return "remove this Markdown fence";
  if (line.starts_with(';') || line.starts_with("//")) return "start a comment with #";
  if (line.starts_with('[')) return "start a table like [sync], and each region with [[region]]";
  const std::size_t equals = line.find('=');
  if (equals == kNowhere) return "write each setting as key = value";

  const std::string_view key = trim(line.substr(0, equals));
  std::string_view value = line.substr(equals + 1);
  value = trim(value.substr(0, value.find(" #")));
  if (!is_bare_key(key)) return "";
  if (value.empty()) return "give it a value, or leave it out";
  if (value.starts_with('{'))
    return R"(write it on one line, with text in quotes, like { A = "x", B = "y" })";
  if (has("\\") && has("\"")) return "put text with backslashes in single quotes";
  if (std::ranges::count(line, '"') % 2 == 1) return "close the quotes";
  if (value.ends_with(',') || value.ends_with(';')) {
    return fmt::format("remove the \"{}\" at its end", value.back());
  }
  if (value.find_first_of("\"'[") != kNowhere) return "";
  if (value.find_first_not_of("0123456789+-., ") == kNowhere) {
    return "write a number like 1000 or 0.5, and put other text in quotes";
  }
  return fmt::format("put the value in quotes: {} = {}", key, in_quotes(value));
}

class Parser {
 public:
  Parser(std::string_view text, std::string_view source) : source_(source), text_(text) {
    if (text_.starts_with("\ufeff")) text_.erase(0, 3);
  }

  Node parse() {
    check_encoding();
    prepare();
    index_characters();
    try {
      return convert(toml::parse(text_), "");
    } catch (const toml::parse_error& error) {
      reject(error.source().begin.line, error.description());
    }
  }

 private:
  void check_encoding() const {
    const auto is_text = [](std::string_view text) {
      return text.find('\0') == kNowhere && is_utf8(text);
    };
    if (is_text(text_)) return;
    const auto lines = lines_of(text_);
    refuse("{}:{}: this is not UTF-8 text; save the file as UTF-8", source_,
           std::ranges::find_if_not(lines, is_text) - lines.begin() + 1);
  }

  // Looks between strings and comments for what toml++ 3.3 must not meet. It recurses once for each
  // part of a dotted key, takes quadratic time over many tables, and has undefined behaviour on
  // stray letters beyond ASCII. Pasted no-break spaces become plain ones.
  void prepare() {
    int parts = 1;
    int entries = 0, commas = 0;
    for (std::size_t at = 0; at < text_.size(); ++at) {
      const std::string_view rest = std::string_view(text_).substr(at);
      const auto line = [&] { return 1 + std::count(text_.data(), text_.data() + at, '\n'); };
      if (const std::size_t length = opaque_length(rest); length > 0) {
        at += length - 1;
      } else if (rest.starts_with(kNoBreakSpace)) {
        text_[at] = text_[at + 1] = ' ';
      } else if (static_cast<unsigned char>(rest[0]) >= 0x80) {
        reject(line(), "only ASCII may stand outside quotes");
      } else if (rest[0] == '.' && ++parts > kMaxKeyParts) {
        refuse("{}:{}: more than {} parts are joined by dots; if this is text, put it in quotes",
               source_, line(), kMaxKeyParts);
      } else if (rest[0] == '\n' || rest[0] == '=' || rest[0] == ',') {
        parts = 1;
      }
      if ((rest[0] == '=' || rest[0] == '[') && ++entries > kMaxEntries) {
        refuse("{}:{}: the file has more than the limit of {} keys and tables", source_, line(),
               kMaxEntries);
      }
      if (rest[0] == ',' && ++commas > kMaxEntries) {
        refuse("{}:{}: the file has more than the limit of {} commas in its lists", source_, line(),
               kMaxEntries);
      }
    }
  }

  // toml++ counts columns in characters, not bytes.
  void index_characters() {
    for (std::size_t at = 0; at <= text_.size(); ++at) {
      if (at == 0 || text_[at - 1] == '\n') line_starts_.push_back(characters_.size());
      if ((text_[at] & 0xc0) != 0x80) characters_.push_back(at);
    }
  }

  std::string as_typed(const toml::source_region& region) const {
    const auto offset = [&](toml::source_position position) {
      return characters_.at(line_starts_.at(position.line - 1) + position.column - 1);
    };
    const std::size_t start = offset(region.begin);
    std::string text = text_.substr(start, offset(region.end) - start);
    std::erase(text, '_');
    return text;
  }

  Node convert(const toml::node& from, std::string_view key) const {
    Node node{.key = std::string(key), .line = from.source().begin.line};
    if (const auto* table = from.as_table()) {
      node.shape = Node::Shape::table;
      for (const auto& [name, child] : *table) node.children.push_back(convert(child, name.str()));
      std::ranges::stable_sort(node.children, {}, &Node::line);
    } else if (const auto* array = from.as_array()) {
      node.shape = Node::Shape::array;
      for (const auto& child : *array) node.children.push_back(convert(child, ""));
    } else {
      node.text = from.is_string() ? from.as_string()->get() : as_typed(from.source());
      node.integer = from.value_exact<std::int64_t>();
    }
    return node;
  }

  [[noreturn]] void reject(std::size_t line_number, std::string_view reason) const {
    const auto lines = lines_of(text_);
    line_number = std::clamp<std::size_t>(line_number, 1, lines.size());
    const std::string_view line = trim(lines[line_number - 1]);

    std::string_view table;
    for (std::string_view header : std::span(lines).first(line_number)) {
      header = trim(header.substr(0, header.find(']')));
      if (header.starts_with('[')) table = trim(header.substr(header.rfind('[') + 1));
    }
    std::string path(is_bare_key(table) ? table : "");
    const std::string_view key = trim(line.substr(0, line.find_first_of("=:")));
    if (is_bare_key(key)) path += fmt::format("{}{}", path.empty() ? "" : ".", key);

    std::string fix = likely_fix(line);
    if (reason.find("cannot redefine") != kNowhere) {
      reason = "given twice";
      fix = table == "region" ? "start each region with [[region]], and give each key once in it"
                              : "keep one";
    } else if (reason.starts_with("Error while parsing")) {
      reason = trim(reason.substr(reason.find(':') + 1));
    }
    refuse("{}:{}: {}{}{}{}{}", source_, line_number, path, path.empty() ? "" : ": ", reason,
           fix.empty() ? "" : "; ", fix);
  }

  std::string_view source_;
  std::string text_;
  std::vector<std::size_t> characters_;   // Where each starts in text_, and then its end.
  std::vector<std::size_t> line_starts_;  // Indices into characters_.
};

}  // namespace

Node parse_toml(std::string_view text, std::string_view source) {
  if (text.size() > kMaxFileBytes) {
    refuse("{}: larger than the limit of {} MiB for a run file", source, kMaxFileBytes >> 20);
  }
  return Parser(text, source).parse();
}

std::string toml_string(std::string_view text) {
  const toml::value<std::string> value{std::string(text)};
  std::ostringstream out;
  out << toml::toml_formatter(value, toml::format_flags::allow_unicode_strings);
  return out.str();
}

std::string without_toml_quotes(std::string_view text) {
  const bool quoted = text.starts_with('"') || text.starts_with('\'');
  if (!quoted || opaque_length(text) != text.size()) return std::string(text);
  try {
    return parse_toml(fmt::format("value = {}", text), "").children.front().text;
  } catch (const Error&) {
    return std::string(text);
  }
}

}  // namespace farsync::run_file
