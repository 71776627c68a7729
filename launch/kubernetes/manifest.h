// What the manifests of a run's parts share: their names, and how they are written and patched.
#pragma once

#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "core/run_file.h"

namespace farsync::kubernetes {

using Json = nlohmann::ordered_json;

inline constexpr char kRegionalClass[] = "farsync-regional";
inline constexpr char kCredentialsPath[] = "/etc/farsync/credentials";

// A region or the coordinator, at one place. All its objects have one name.
struct Part {
  Part(const RunFile& run, const RegionSettings& settings);
  explicit Part(const RunFile& run);  // The coordinator.

  std::string title() const;  // "region eu"

  // An object of this part, patched with `body`.
  Json object(std::string_view api, std::string_view kind, const Json& body) const;

  // The labels of its pods of one role, and a selector for roles such as "head,node".
  Json labels(std::string_view role) const;
  std::string selector(std::string_view roles) const;

  // The volume that it stores in, and the claim for that unless the run file names one.
  std::string claim_name() const;
  Json claim(std::string_view access, std::string_view storage_class, double bytes) const;

  // With the run file's `pod_patch` applied.
  Json customised(Json pod_template) const;

  std::string run_name, region;  // The coordinator has no region.
  Hosting hosting;
  std::string name;  // Valid for every kind, and different for any two parts.
};

// YAML in which a value such as <name> stands for one of `values`. It is put in after parsing, so
// that text stays text. If it is null or "", its key or item is left out.
Json fill(const char* yaml, std::initializer_list<std::pair<std::string_view, Json>> values = {});

// As `kubectl patch` does: maps merge, and null removes a key. Items of a list merge if they are
// named, or mounted, alike; `$patch: delete` removes one. Any other list is replaced.
void patch(Json& target, const Json& changes);

// The text at a path such as "/status/phase", or "".
std::string text_at(const Json& object, const std::string& path);

std::string quantity(double bytes);  // "200Gi", rounded up.

// Sixteen hexadecimal digits of SHA-256.
std::string fingerprint(std::string_view text);

}  // namespace farsync::kubernetes
