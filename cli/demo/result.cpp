#include "cli/demo/result.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "core/error.h"

namespace farsync::demo {

std::string printable(std::string_view bytes) {
  using nlohmann::json;
  const std::string utf8 = json::parse(
      json(bytes).dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace));
  std::string text;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    const auto byte = static_cast<unsigned char>(utf8[i]);
    const bool c0 = (byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F;
    const bool c1 = byte == 0xC2 && static_cast<unsigned char>(utf8[i + 1]) < 0xA0;
    if (c1) ++i;
    text += c0 || c1 ? "\uFFFD" : utf8.substr(i, 1);
  }
  return text;
}

void write_result(const Result& result, const std::filesystem::path& path) {
  // Several regions may write it at once. A device, like /dev/null, must not be replaced.
  const bool in_place = exists(path) && !is_regular_file(path);
  const std::string draft =
      in_place ? path.string() : fmt::format("{}.{}", path.string(), ::getpid());
  std::ofstream file(draft);
  file << nlohmann::json{{"loss", result.loss}, {"sample", result.sample}} << '\n';
  file.close();
  if (!file || (!in_place && std::rename(draft.c_str(), path.c_str()) != 0)) {
    fail("cannot write the result to `{}`: {}", path.string(),
         std::generic_category().message(errno));
  }
}

}  // namespace farsync::demo
