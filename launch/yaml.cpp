#include "launch/yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/utf8.h"
#include "core/words.h"

namespace farsync {
namespace {

using Json = nlohmann::ordered_json;

// Aliases can make a short text endless.
constexpr int kMaxValues = 20'000, kMaxDepth = 32;
constexpr std::size_t kMaxTextBytes = 1 << 20;

bool is_letter(unsigned char c) { return std::isalpha(c) != 0; }

bool is_plain_word(const std::string& text) {
  constexpr std::string_view kNotText[] = {"y",   "n",    "yes",   "no",  "on",
                                           "off", "true", "false", "null"};
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '/' || c == '-';
  };
  return !text.empty() && (is_letter(text[0]) || text[0] == '/') &&
         std::ranges::all_of(text, is_plain) && std::ranges::count(kNotText, lowercase(text)) == 0;
}

// What a literal block gives back unchanged.
bool is_plain_lines(const std::string& text) {
  return text.ends_with('\n') && !text.ends_with("\n\n") && is_letter(text[0]) &&
         std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
}

void emit_text(YAML::Emitter& out, const std::string& text) {
  if (!is_plain_word(text)) out << (is_plain_lines(text) ? YAML::Literal : YAML::DoubleQuoted);
  out << text;
}

void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_structured() && value.empty()) out << YAML::Flow;
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, item] : value.items()) {
      emit_text(out, key);
      emit(out, item);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << YAML::BeginSeq;
    for (const Json& item : value) emit(out, item);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    emit_text(out, value.get<std::string>());
  } else if (value.is_null()) {
    out << YAML::Null;
  } else {
    out << value.dump();
  }
}

// A scalar that is not in quotes. File modes are written in octal.
Json meaning_of(const std::string& word) {
  const std::string lower = lowercase(word);
  if (lower == "true" || lower == "false") return lower == "true";
  if (word.starts_with('0') && word.size() < 20 &&
      word.find_first_not_of("01234567") == word.npos) {
    return std::stoll(word, nullptr, 8);
  }
  const Json number = Json::parse(word, nullptr, false);
  return number.is_number() ? number : Json(word);
}

class Reader {
 public:
  Json read(const YAML::Node& node, int depth = 0) {
    if (++values_ > kMaxValues || depth > kMaxDepth) {
      refuse("it has more than {} values, or {} levels", kMaxValues, kMaxDepth);
    }
    if (node.IsNull()) return nullptr;
    if (node.IsScalar()) return node.Tag() == "?" ? meaning_of(text_of(node)) : Json(text_of(node));
    Json value = node.IsMap() ? Json::object() : Json::array();
    for (const auto& item : node) {
      if (node.IsSequence()) {
        value.push_back(read(item, depth + 1));
        continue;
      }
      const std::string& key = text_of(item.first);
      if (key.empty() || value.contains(key)) {
        refuse("line {}: the key {} is empty or repeated", item.first.Mark().line + 1,
               in_quotes(key));
      }
      value[key] = read(item.second, depth + 1);
    }
    return value;
  }

 private:
  const std::string& text_of(const YAML::Node& node) {
    text_bytes_ += node.Scalar().size();
    if (text_bytes_ > kMaxTextBytes) refuse("it has more than {} bytes of text", kMaxTextBytes);
    if (!is_utf8(node.Scalar())) refuse("line {}: it is not UTF-8 text", node.Mark().line + 1);
    return node.Scalar();
  }

  int values_ = 0;
  std::size_t text_bytes_ = 0;
};

}  // namespace

std::string to_yaml(const Json& value) {
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeNonAscii);  // YAML 1.1 has line breaks beyond ASCII.
  emit(out, value);
  if (!out.good()) fail("cannot write YAML: {}", out.GetLastError());
  return fmt::format("---\n{}\n", out.c_str());
}

// LoadAll never returns from some texts, such as a lone comma, so a second document is looked for
// by its mark.
Json from_yaml(const std::string& text) try {
  const std::size_t mark = text.find("\n---", text.find_first_not_of(" \r\n"));
  if (mark != text.npos && !YAML::Load(text.substr(0, mark)).IsNull()) {
    refuse("it has more than one document");
  }
  return Reader().read(YAML::Load(text));
} catch (const YAML::Exception& error) {
  refuse("line {}: {}", error.mark.line + 1, error.msg);
}

}  // namespace farsync
