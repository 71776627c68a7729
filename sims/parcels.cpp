#include "sims/parcels.h"

#include "proto/frame.h"
#include "rounds/uplink.h"

namespace farsync::sims {
namespace {

double frame_bytes(const Message& message) {
  return static_cast<double>(encode_message(message).head.size());
}

template <class Body>
Parcel parcel_of_body(const Body& body) {
  if constexpr (std::is_same_v<Body, OfferChunk> || std::is_same_v<Body, UpdateChunk>) {
    static const double bytes = frame_bytes(Body{Round{100}, 100});
    return {Parcel::Kind::round, static_cast<double>(body.payload.size()), bytes, body.round};
  } else if constexpr (requires { body.payload; }) {
    return {Parcel::Kind::anchor, static_cast<double>(body.payload.size()), frame_bytes(Body{})};
  } else if constexpr (std::is_same_v<Body, Offer>) {
    static const double bytes = frame_bytes(Offer{Round{100}, Step{1000}, 1000});
    return {.frame_bytes = bytes};
  } else if constexpr (std::is_same_v<Body, Update>) {
    static const double bytes =
        frame_bytes(Update{.round = Round{100}, .digest = ~Digest{}, .owned_digest = ~Digest{}});
    return {.frame_bytes = bytes};
  } else if constexpr (std::is_same_v<Body, Reached> || std::is_same_v<Body, Called>) {
    static const double bytes = frame_bytes(Body{Round{100}});
    return {.frame_bytes = bytes};
  } else {
    return {.frame_bytes = frame_bytes(body)};
  }
}

}  // namespace

Parcel parcel_of(const Message& message) {
  return std::visit([](const auto& body) { return parcel_of_body(body); }, message);
}

double report_bytes(Seconds training, std::int64_t steps, std::int64_t rounds) {
  const Seconds any{1};
  Report report{Step{steps}, Step{steps}, any, any, {{"loss", 1}}, any, {}, steps};
  const double plain = frame_bytes(report);
  report.rounds = {{Round{rounds}, any, any, any, any, any, any}};
  return plain * std::min(training / rank::kReportPeriod, static_cast<double>(steps)) +
         (frame_bytes(report) - plain) * static_cast<double>(rounds);
}

}  // namespace farsync::sims
