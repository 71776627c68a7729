// Quantities as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/time.h"

namespace farsync {

// Ten years. A steady_clock counts nanoseconds in 64 bits, so sums of these cannot overflow it.
inline constexpr Seconds kMaxDuration{3650.0 * 86'400};

// Each refuses text that it cannot read, saying why and giving an example.
Seconds parse_duration(std::string_view text);    // "100ms", "1.5 h"
double parse_bandwidth(std::string_view text);    // "10 Gbps", "1.5GiB/s"; in bits per second
double parse_bytes(std::string_view text);        // "4MiB", "2.5 MB"
std::int64_t parse_count(std::string_view text);  // "1.3B", "124M"
double parse_number(std::string_view text);       // "0.7", "-1e3"; always finite

// Rounded to about three digits, for messages.
std::string format_duration(Seconds duration);         // "103 ms", "4.2 s", "3 min 20 s", "1 h"
std::string format_bandwidth(double bits_per_second);  // "100 Mbit/s"
std::string format_bytes(double bytes);                // "19.2 MB"

// Short text that parses back to exactly the same value.
std::string exact_duration(Seconds duration);         // "100ms", "90s", "1h"
std::string exact_bandwidth(double bits_per_second);  // "1Gbit/s"
std::string exact_bytes(double bytes);                // "2.5MB"
std::string exact_count(std::int64_t count);          // "1.3B", "124439808"

}  // namespace farsync
