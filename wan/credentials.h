// Makes a run's authority, and credentials for everybody who takes part in it.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "wan/identity.h"

namespace farsync {

inline constexpr int kDefaultValidDays = 365;
inline constexpr int kAuthorityDays = 3650;

// Under `directory` it makes authority/, which stays with the operator, and coordinator/,
// operator/, reader/ and regions/NAME/, each of which is for `Security::credentials`. What is there
// and in date stays as it is. Returns whose credentials it made.
std::vector<Identity> make_credentials(const std::filesystem::path& directory,
                                       std::span<const std::string> regions,
                                       int valid_days = kDefaultValidDays);

std::filesystem::path credentials_of(const std::filesystem::path& directory,
                                     const Identity& holder);

}  // namespace farsync
