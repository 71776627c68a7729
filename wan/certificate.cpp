#include "wan/certificate.h"

#include <fmt/chrono.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "core/error.h"

namespace farsync {
namespace {

namespace fs = std::filesystem;

Owned<BIO, BIO_free> open_pem(const fs::path& file) {
  Owned<BIO, BIO_free> pem(BIO_new_file(file.c_str(), "r"));
  if (!pem) refuse("cannot read {}: {}", file.string(), openssl_error());
  return pem;
}

std::string date_of(const ASN1_TIME* time) {
  std::tm date{};
  ASN1_TIME_to_tm(time, &date);
  return fmt::format("{:%Y-%m-%d at %H:%M} UTC", date);
}

}  // namespace

Certificate read_certificate(const fs::path& file) {
  Certificate certificate(PEM_read_bio_X509(open_pem(file).get(), nullptr, nullptr, nullptr));
  if (!certificate) refuse("{} holds no PEM certificate: {}", file.string(), openssl_error());
  return certificate;
}

PrivateKey read_private_key(const fs::path& file) {
  const Owned<BIO, BIO_free> pem = open_pem(file);
  // Its group may read it, since that is how Kubernetes gives a Secret to a user other than root.
  const fs::perms mode = fs::status(file).permissions();
  if ((mode & (fs::perms::others_all | fs::perms::group_write)) != fs::perms::none) {
    refuse("the key {} is open to other users, with mode {:o}: `chmod 600` it", file.string(),
           static_cast<int>(mode));
  }
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };  // Else it would prompt.
  PrivateKey key(PEM_read_bio_PrivateKey(pem.get(), nullptr, no_passphrase, nullptr));
  ERR_clear_error();
  if (!key) refuse("{} holds no PEM private key without a passphrase", file.string());
  return key;
}

std::optional<Identity> identity_of(const X509& certificate) {
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::optional<Identity> found;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), i);
    if (name.type != GEN_URI) continue;
    const ASN1_STRING* uri = name.d.uniformResourceIdentifier;
    const std::optional<Identity> identity =
        Identity::from_uri({reinterpret_cast<const char*>(ASN1_STRING_get0_data(uri)),
                            static_cast<std::size_t>(ASN1_STRING_length(uri))});
    if (identity && found) return std::nullopt;
    if (identity) found = identity;
  }
  return found;
}

std::optional<std::string> lapse_of(const X509& certificate) {
  const ASN1_TIME *from = X509_get0_notBefore(&certificate), *to = X509_get0_notAfter(&certificate);
  if (X509_cmp_current_time(to) <= 0) return "expired on " + date_of(to);
  if (X509_cmp_current_time(from) > 0) return "is not valid until " + date_of(from);
  return std::nullopt;
}

std::string openssl_error() {
  const unsigned long code = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason == nullptr ? "OpenSSL gave no reason" : reason;
}

}  // namespace farsync
