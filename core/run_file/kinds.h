// The kinds of value that keys take. Each reads a Value, refusing what is out of its range, and
// writes the result as TOML that it reads back exactly.
#pragma once

#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/run_file/keys.h"
#include "core/units.h"

namespace farsync::run_file {

// A key knows its kind at compile time, so a kind that refines another just hides its `read`.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)

struct Whole {
  std::int64_t min;
  std::int64_t max;
  std::int64_t read(const Value& value) const;
  static std::string write(std::int64_t number);
};

// 100, "10k", "100 steps"
struct Steps : Whole {
  std::int64_t read(const Value& value) const;
};

// "1.3B"
struct Count : Whole {
  std::int64_t read(const Value& value) const;
  static std::string write(std::int64_t count);
};

// Any 64 bits, though a TOML integer has only 63.
struct Seed {
  static std::uint64_t read(const Value& value);
  static std::string write(std::uint64_t seed);
};

// The kernels compute in fp32, so a number must not round to a bound that is excluded.
struct Number {
  double min;
  double max;
  std::optional<double> excluded;  // One of the two.
  double read(const Value& value) const;
  static std::string write(double number);
};

// 0.01, "1%"
struct Share : Number {
  double read(const Value& value) const;
};

// In US dollars a GiB: 0.08, "$0.08", "$0.08/GiB"
struct Price : Number {
  double read(const Value& value) const;
};

// Of one node in a day: 0.004, "typical"
struct FailureRate : Number {
  double read(const Value& value) const;
};

struct Duration {
  Seconds min;
  Seconds read(const Value& value) const;
  static std::string write(Seconds duration);
};

struct DurationOrSteps {
  Duration duration;
  Steps steps;
  std::variant<Seconds, std::int64_t> read(const Value& value) const;
  static std::string write(const std::variant<Seconds, std::int64_t>& interval);
};

struct Bandwidth {
  double min;
  double max;
  double read(const Value& value) const;
  static std::string write(double bits_per_second);
};

// A bandwidth that is written in bytes a second.
struct DiskSpeed : Bandwidth {
  static std::string write(double bits_per_second);
};

struct Bytes {
  double min;
  double max;
  double read(const Value& value) const;
  static std::string write(double bytes);
};

// One line of UTF-8, not empty.
struct Text {
  std::size_t max_bytes;
  std::string read(const Value& value) const;
  static std::string write(std::string_view text);
};

struct Location : Text {
  std::string read(const Value& value) const;
};

// Safe in a path, a label and a command line.
struct RegionName : Text {
  std::string read(const Value& value) const;
};

// As Kubernetes names a namespace: "team-a".
struct Label : Text {
  std::string read(const Value& value) const;
};

// As it names most other things: labels, with dots between them.
struct ObjectName : Text {
  std::string read(const Value& value) const;
};

// Any number of lines.
struct Document : Text {
  std::string read(const Value& value) const;
};

// Reads one variable at a time.
struct Environment {
  std::size_t max_bytes;
  std::string read(const Value& value) const;
  static std::string write(const std::map<std::string, std::string>& env);
};

// The index of the name that was given, in any case.
std::size_t choose(const Value& value, std::span<const std::string_view> names);

template <class Enum>
struct Choice {
  std::span<const Enum> choices;

  std::vector<std::string_view> names() const {
    std::vector<std::string_view> names;
    for (const Enum choice : choices) names.push_back(name_of(choice));
    return names;
  }
  Enum read(const Value& value) const { return choices[choose(value, names())]; }
  static std::string write(Enum choice) { return Text::write(name_of(choice)); }
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace farsync::run_file
