// Certificates and keys, as OpenSSL holds them and as PEM files do.
#pragma once

#include <openssl/evp.h>
#include <openssl/x509.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "wan/identity.h"

namespace farsync {

// The files of one holder's directory. Kubernetes' TLS Secrets and cert-manager use these names.
inline constexpr const char* kAuthorityFile = "ca.crt";
inline constexpr const char* kCertificateFile = "tls.crt";
inline constexpr const char* kKeyFile = "tls.key";

template <auto release>
struct Releaser {
  void operator()(auto* object) const { release(object); }
};
template <class Object, auto release>
using Owned = std::unique_ptr<Object, Releaser<release>>;

using Certificate = Owned<X509, X509_free>;
using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;

// The first of the file.
Certificate read_certificate(const std::filesystem::path& file);

// Refuses a file that others could read or replace. No message holds any of its content.
PrivateKey read_private_key(const std::filesystem::path& file);

// None unless it names exactly one.
std::optional<Identity> identity_of(const X509& certificate);

// "expired on …" or "is not valid until …", or nothing if it is in date.
std::optional<std::string> lapse_of(const X509& certificate);

// Why this thread's last OpenSSL call failed.
std::string openssl_error();

}  // namespace farsync
