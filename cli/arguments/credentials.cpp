// The arguments of `credentials`.
#include "wan/credentials.h"

#include "cli/parser.h"

namespace farsync::cli {

void add_credentials(Parser& parser) {
  auto& arguments = parser.keep<CredentialsArguments>();
  CLI::App& app =
      parser.add("credentials", "Make a run's authority, and certificates for mutual TLS",
                 [&](Console& console) { credentials(console, arguments); });
  add_run_file(app, arguments.file);
  app.add_option("DIR", arguments.directory, "Where to make them; what is there and in date stays")
      ->required();
  arguments.days = kDefaultValidDays;
  add_number(app, "--days", arguments.days, 1, kAuthorityDays, "How long they are valid");
}

}  // namespace farsync::cli
