#include "wan/tls.h"

#include <openssl/err.h>

#include "core/error.h"

namespace farsync {
namespace {

namespace fs = std::filesystem;

const Identity kCoordinator{Identity::Kind::coordinator};

Certificate read_own_certificate(const fs::path& directory) {
  std::error_code ignored;
  if (exists(directory / "authority", ignored) && !exists(directory / kCertificateFile, ignored)) {
    refuse(
        "{} holds everybody's credentials: name one of its coordinator, operator, reader or "
        "regions/NAME",
        directory.string());
  }
  return read_certificate(directory / kCertificateFile);
}

std::string whose(const X509& certificate) {
  const std::optional<Identity> identity = identity_of(certificate);
  return identity ? identity->possessive() : "for no role of farsync's";
}

}  // namespace

Tls::Tls(const fs::path& directory, Side side)
    : directory_(directory),
      side_(side),
      certificate_(read_own_certificate(directory)),
      context_(SSL_CTX_new(TLS_method())) {
  if (!context_) fail("cannot set up TLS: {}", openssl_error());
  const std::string chain = directory / kCertificateFile, authority = directory / kAuthorityFile;
  if (side == Side::coordinator) {
    if (const auto lapse = lapse_of(*certificate_)) refuse("the certificate {} {}", chain, *lapse);
    if (identity_of(*certificate_) != kCoordinator) {
      refuse("the certificate {} is {}, and a coordinator needs one for {}", chain,
             whose(*certificate_), kCoordinator.uri());
    }
  }

  const PrivateKey key = read_private_key(directory / kKeyFile);
  if (!X509_check_private_key(certificate_.get(), key.get())) {
    refuse("{} is not the key of {}: {}", (directory / kKeyFile).string(), chain, openssl_error());
  }
  if (!SSL_CTX_use_certificate_chain_file(context(), chain.c_str()) ||
      !SSL_CTX_use_PrivateKey(context(), key.get())) {
    refuse("cannot use {}: {}", chain, openssl_error());
  }
  if (!SSL_CTX_load_verify_file(context(), authority.c_str())) {
    refuse("cannot read the authority {}: {}", authority, openssl_error());
  }

  SSL_CTX_set_min_proto_version(context(), TLS1_3_VERSION);
  // No session is resumed, so every stream shows a certificate that is in date.
  SSL_CTX_set_num_tickets(context(), 0);
  SSL_CTX_set_session_cache_mode(context(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context(), SSL_MODE_NO_AUTO_CHAIN | SSL_MODE_RELEASE_BUFFERS);
}

std::optional<std::string> Tls::objection(X509_STORE_CTX& chain) const {
  const std::string theirs =
      side_ == Side::coordinator ? "its certificate" : "the coordinator's certificate";
  const X509& leaf = *X509_STORE_CTX_get0_cert(&chain);
  switch (const int error = X509_STORE_CTX_get_error(&chain)) {
    case X509_V_OK:
      // The same authority signs the regions, and none of them may pose as the coordinator.
      if (side_ == Side::coordinator || identity_of(leaf) == kCoordinator) return std::nullopt;
      X509_STORE_CTX_set_error(&chain, X509_V_ERR_INVALID_PURPOSE);
      return fmt::format("what answers is no coordinator: its certificate is {}", whose(leaf));
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return fmt::format(
          "{}{}, {}, {}", X509_STORE_CTX_get_error_depth(&chain) > 0 ? "the authority of " : "",
          theirs, whose(leaf),
          lapse_of(*X509_STORE_CTX_get_current_cert(&chain)).value_or("is out of date"));
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return fmt::format(
          "{} is not from the authority in {}: one side has another run's credentials", theirs,
          (directory_ / kAuthorityFile).string());
    default:
      return fmt::format("{} cannot be accepted: {}", theirs, X509_verify_cert_error_string(error));
  }
}

std::optional<std::string> Tls::refusal(unsigned long error) const {
  const std::string turned_down = fmt::format("it does not accept the certificate {}",
                                              (directory_ / kCertificateFile).string());
  if (ERR_GET_LIB(error) != ERR_LIB_SSL) return std::nullopt;
  switch (ERR_GET_REASON(error)) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE: return "it has shown no certificate";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
      return turned_down +
             ", which is not from its authority: one side has another run's credentials";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
      return fmt::format("{}, which {}", turned_down,
                         lapse_of(*certificate_)
                             .value_or("is in date here: compare the two "
                                       "machines' clocks, and check its authority"));
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
      return fmt::format("{}: {}", turned_down, ERR_reason_error_string(error));
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION: return "it does not speak TLS 1.3";
    case SSL_R_WRONG_VERSION_NUMBER:
      if (side_ == Side::coordinator) return std::nullopt;
      return "it does not speak TLS: start it with --credentials too, or leave out --credentials "
             "and FARSYNC_CREDENTIALS here";
    default: return std::nullopt;
  }
}

}  // namespace farsync
