// HOST:PORT.
#pragma once

#include <string>
#include <string_view>

namespace farsync {

struct Endpoint {
  std::string host;
  int port = 0;

  // "example.com:7000", "10.0.0.1:7000" or "[::1]:7000". Refuses anything else.
  static Endpoint parse(std::string_view text);
  std::string text() const;
};

// A port that nothing listens on at the moment.
int free_port(const std::string& host);

}  // namespace farsync
