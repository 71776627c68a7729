#include "core/event_log.h"

#include <fcntl.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace farsync::events {
namespace {

using Json = nlohmann::ordered_json;
using Parsed = nlohmann::json;  // Keeping the keys in order would make reading slower.

// In the order of Entry::What.
constexpr std::string_view kKinds[] = {"started",  "model",        "exchange", "adoption",
                                       "progress", "announcement", "ended",    "drift"};
static_assert(std::size(kKinds) == std::variant_size_v<Entry::What>);

// Each kind's keys, once for both directions: `key(name, member)` writes one or reads it.
template <class T>
void each_key(T& e, const auto& key) {
  using Kind = std::remove_const_t<T>;
  if constexpr (requires { e.region; }) key("region", e.region);
  if constexpr (requires { e.round; }) key("round", e.round);
  if constexpr (requires { e.step; }) key("step", e.step);

  if constexpr (std::is_same_v<Kind, Started>) {
    key("version", e.version);
    key("name", e.name);
    key("simulated", e.simulated);
    key("regions", e.regions);
  } else if constexpr (std::is_same_v<Kind, Model>) {
    key("parameters", e.parameters);
  } else if constexpr (std::is_same_v<Kind, Upload>) {
    key("began", e.began);
    key("ended", e.ended);
    key("bytes", e.bytes);
  } else if constexpr (std::is_same_v<Kind, Exchange>) {
    key("fragment", e.fragment);
    key("codec", e.codec);
    key("codec_down", e.codec_down);
    key("values", e.values);
    key("uploads", e.uploads);
    key("closed", e.closed);
    key("stored", e.stored);
    key("sending", e.sending);
    key("merged", e.merged);
    key("bytes", e.bytes);
  } else if constexpr (std::is_same_v<Kind, Adoption>) {
    key("offering", e.offering);
    key("offered", e.offered);
    key("arrived", e.arrived);
    key("needed", e.needed);
    key("adopting", e.adopting);
    key("adopted", e.adopted);
  } else if constexpr (std::is_same_v<Kind, Progress>) {
    key("steps_made", e.steps_made);
    key("elapsed", e.elapsed);
    key("waited", e.waited);
    key("bytes_up", e.bytes_up);
    key("bytes_down", e.bytes_down);
    key("rtt", e.rtt);
    key("metrics", e.metrics);
  } else if constexpr (std::is_same_v<Kind, Announcement>) {
    key("text", e.text);
    key("warning", e.warning);
  } else if constexpr (std::is_same_v<Kind, Drift>) {
    key("fragment", e.fragment);
    key("from_anchor", e.from_anchor);
    key("from_others", e.from_others);
  } else {
    key("state", e.state);
    key("reason", e.reason);
  }
}

void put_keys(Json& object, const auto& from);
void get_keys(const Parsed& object, auto& to);

Json put(const auto& value) { return value; }
Json put(Seconds value) { return std::round(value.count() * 1e6) / 1e6; }
Json put(Step value) { return value.number; }
Json put(Round value) { return value.number; }
Json put(const std::optional<Seconds>& value) { return value ? put(*value) : Json(); }
Json put(const std::vector<Upload>& uploads) {
  Json array = Json::array();
  for (const Upload& upload : uploads) put_keys(array.emplace_back(), upload);
  return array;
}

void get(const Parsed& json, auto& value) { json.get_to(value); }
void get(const Parsed& json, Seconds& value) { value = Seconds{json.get<double>()}; }
void get(const Parsed& json, Step& value) { json.get_to(value.number); }
void get(const Parsed& json, Round& value) { json.get_to(value.number); }
void get(const Parsed& json, std::optional<Seconds>& value) {
  if (!json.is_null()) get(json, value.emplace());
}
void get(const Parsed& json, std::vector<Upload>& uploads) {
  for (const Parsed& each : json) get_keys(each, uploads.emplace_back());
}
void get(const Parsed& json, std::map<std::string, double>& metrics) {
  for (const auto& [name, value] : json.items()) {
    metrics[name] = value.is_null() ? NAN : value.get<double>();
  }
}

void put_keys(Json& object, const auto& from) {
  each_key(from, [&](const char* name, const auto& value) { object[name] = put(value); });
}

void get_keys(const Parsed& object, auto& to) {
  each_key(to, [&](const char* name, auto& value) { get(object.at(name), value); });
}

template <std::size_t Index = 0>
std::optional<Entry::What> get_kind(std::string_view kind, const Parsed& object) {
  if constexpr (Index == std::size(kKinds)) {
    return std::nullopt;
  } else {
    if (kind != kKinds[Index]) return get_kind<Index + 1>(kind, object);
    std::variant_alternative_t<Index, Entry::What> what;
    get_keys(object, what);
    return what;
  }
}

// False if the line is damaged.
bool parse_line(std::string_view line, std::string_view source,
                const std::function<void(Entry&&)>& take) {
  std::optional<Entry> entry;
  try {
    const Parsed object = Parsed::parse(line);
    const std::string kind = object.at("kind");
    if (const int version = kind == "started" ? object.value("version", 0) : 0;
        version > kVersion) {
      refuse("{} is an event log of version {}, and this farsync reads up to {}", source, version,
             kVersion);
    }
    if (std::optional<Entry::What> what = get_kind(kind, object)) {
      entry = {Seconds{object.at("time").get<double>()}, std::move(*what)};
    }
  } catch (const Parsed::exception&) {
    return false;
  }
  if (entry) take(std::move(*entry));
  return true;
}

// The size of a file up to its last newline, or -1 if it cannot be read.
off_t whole_lines(const Descriptor& file) {
  char block[4096];
  off_t end = ::lseek(file.get(), 0, SEEK_END);
  while (end > 0) {
    const off_t size = std::min<off_t>(end, sizeof block);
    end -= size;
    if (::pread(file.get(), block, size, end) != size) return -1;
    const std::size_t last = std::string_view(block, size).rfind('\n');
    if (last != std::string_view::npos) return end + static_cast<off_t>(last) + 1;
  }
  return end;
}

}  // namespace

std::string to_line(const Entry& entry) {
  Json object = {{"time", put(entry.time)}, {"kind", kKinds[entry.what.index()]}};
  std::visit([&](const auto& what) { put_keys(object, what); }, entry.what);
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Log parse(std::string_view text, std::string_view source) {
  Log log;
  const auto keep = [&](Entry&& entry) { log.entries.push_back(std::move(entry)); };
  for (std::size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1)) {
    if (!parse_line(text.substr(0, end), source, keep)) ++log.damaged_lines;
  }
  return log;
}

Log read(const std::filesystem::path& directory) {
  Log log;
  log.damaged_lines =
      scan(directory, [&](Entry&& entry) { log.entries.push_back(std::move(entry)); });
  return log;
}

std::size_t scan(const std::filesystem::path& directory, const std::function<void(Entry&&)>& take) {
  const std::filesystem::path path = directory / kFileName;
  if (std::error_code error; !is_regular_file(path, error)) {
    refuse("{} is not a run's directory: it has no {}", directory.string(), kFileName);
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot read {}: {}", path.string(), errno_text());
  std::size_t damaged = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    if (!parse_line(line, path.native(), take)) ++damaged;
  }
  return damaged;
}

Writer::Writer(const std::filesystem::path& directory)
    : path_(directory / kFileName),
      file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  const off_t size = file_ ? whole_lines(file_) : -1;
  if (size < 0 || ::ftruncate(file_.get(), size) != 0) {
    fail("cannot write {}: {}", path_.string(), errno_text());
  }
}

void Writer::append(std::string_view lines) {
  while (!lines.empty()) {
    const ssize_t written = ::write(file_.get(), lines.data(), lines.size());
    if (written < 0 && errno != EINTR) fail("cannot write {}: {}", path_.string(), errno_text());
    if (written > 0) lines.remove_prefix(written);
  }
}

}  // namespace farsync::events
