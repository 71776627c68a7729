#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/error.h"
#include "wan/credentials.h"

namespace farsync::cli {

void credentials(Console& console, const CredentialsArguments& arguments) {
  if (arguments.directory.empty()) refuse("the directory's name is empty");
  std::vector<std::string> regions;
  for (const RegionSettings& region : arguments.file.read().regions) regions.push_back(region.name);

  Json made = Json::array();
  std::string text;
  for (const Identity& holder : make_credentials(arguments.directory, regions, arguments.days)) {
    const std::string home = credentials_of(arguments.directory, holder);
    made.push_back(home);
    text += fmt::format("made {}\n", printable(home));
  }
  text += made.empty() ? "All the credentials are there already, and in date.\n"
                       : "Give each holder its own directory alone, as --credentials or "
                         "FARSYNC_CREDENTIALS. Keep authority/ to yourself.\n";
  console.result({{"dir", arguments.directory}, {"made", made}}, text);
}

}  // namespace farsync::cli
