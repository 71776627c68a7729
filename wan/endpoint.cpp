#include "wan/endpoint.h"

#include <charconv>

#include "core/error.h"
#include "wan/socket.h"

namespace farsync {

Endpoint Endpoint::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view digits = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);

  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  if (error != std::errc{} || end != digits.end() || host.empty() ||
      host.find_first_of(bracketed ? "/ " : ":/ ") != std::string_view::npos) {
    refuse("{:?} is not a HOST:PORT such as 127.0.0.1:7000 or [::1]:7000", text);
  }
  return {std::string(host), port};
}

std::string Endpoint::text() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

int free_port(const std::string& host) {
  asio::io_context context;
  return listen_on(context, {host, 0}, /*anywhere=*/true).local_endpoint().port();
}

}  // namespace farsync
