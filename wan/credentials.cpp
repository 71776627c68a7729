#include "wan/credentials.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/random_id.h"
#include "wan/certificate.h"

namespace farsync {
namespace {

namespace fs = std::filesystem;
using Who = Identity::Kind;

constexpr const char* kAuthorityKeyFile = "ca.key";
constexpr mode_t kPrivate = 0600, kPublic = 0644;
constexpr long kClockSkewSeconds = 3600;

struct Signed {
  Certificate certificate;
  PrivateKey key;
};

void require(bool done) {
  if (!done) fail("cannot make a certificate: {}", openssl_error());
}

using Extensions = std::initializer_list<std::pair<int, std::string>>;

// With no issuer, it signs itself.
Signed sign(const std::string& name, int days, Extensions extensions, const Signed* issuer) {
  Signed made{Certificate(X509_new()),
              PrivateKey(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))};
  require(made.certificate && made.key);
  if (issuer == nullptr) issuer = &made;
  X509* const it = made.certificate.get();
  require(X509_set_version(it, X509_VERSION_3) &&
          ASN1_INTEGER_set_uint64(X509_get_serialNumber(it), random_id()) &&
          X509_gmtime_adj(X509_getm_notBefore(it), -kClockSkewSeconds) &&
          X509_time_adj_ex(X509_getm_notAfter(it), days, 0, nullptr) &&
          X509_NAME_add_entry_by_NID(X509_get_subject_name(it), NID_commonName, MBSTRING_ASC,
                                     reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                     0) &&
          X509_set_issuer_name(it, X509_get_subject_name(issuer->certificate.get())) &&
          X509_set_pubkey(it, made.key.get()));

  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer->certificate.get(), it, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    require(extension && X509_add_ext(it, extension.get(), -1));
  }
  require(X509_sign(it, issuer->key.get(), EVP_sha256()) > 0);
  return made;
}

// A key is never open to others, even for a moment, and no file is ever seen half written.
void write_pem(const fs::path& file, mode_t mode, const auto& write) {
  const std::string draft = file.string() + ".partial";
  ::unlink(draft.c_str());
  const Descriptor out(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!out) refuse("cannot write {}: {}", file.string(), errno_text());
  const Owned<BIO, BIO_free> pem(BIO_new_fd(out.get(), BIO_NOCLOSE));
  if (!write(pem.get()) || ::fsync(out.get()) != 0 || ::rename(draft.c_str(), file.c_str()) != 0) {
    fail("cannot write {}: {}", file.string(), errno_text());
  }
}

void write(const fs::path& file, const Certificate& certificate) {
  write_pem(file, kPublic, [&](BIO* pem) { return PEM_write_bio_X509(pem, certificate.get()); });
}

void write(const fs::path& file, const PrivateKey& key) {
  write_pem(file, kPrivate, [&](BIO* pem) {
    return PEM_write_bio_PrivateKey(pem, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

void make_directory(const fs::path& directory) {
  std::error_code error;
  if (create_directories(directory, error)) permissions(directory, fs::perms::owner_all, error);
  if (error) refuse("cannot make the directory {}: {}", directory.string(), error.message());
}

Signed make_authority(const fs::path& home) {
  Signed authority = sign(fmt::format("farsync authority {:016x}", random_id()), kAuthorityDays,
                          {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                           {NID_key_usage, "critical,keyCertSign"},
                           {NID_subject_key_identifier, "hash"}},
                          nullptr);
  make_directory(home);
  write(home / kAuthorityKeyFile, authority.key);
  write(home / kAuthorityFile, authority.certificate);
  return authority;
}

Signed read_authority(const fs::path& home) {
  Signed authority{read_certificate(home / kAuthorityFile),
                   read_private_key(home / kAuthorityKeyFile)};
  if (const auto lapse = lapse_of(*authority.certificate)) {
    refuse("the authority in {} {}: make credentials in a new directory", home.string(), *lapse);
  }
  return authority;
}

// The certificate comes last, and marks the directory as complete.
void issue(const Signed& authority, const Identity& holder, int days, const fs::path& home) {
  constexpr std::size_t kLongestCommonName = 64;
  const Signed made = sign(("farsync " + holder.path()).substr(0, kLongestCommonName), days,
                           {{NID_basic_constraints, "critical,CA:FALSE"},
                            {NID_key_usage, "critical,digitalSignature"},
                            {NID_authority_key_identifier, "keyid"},
                            {NID_subject_alt_name, "URI:" + holder.uri()}},
                           &authority);
  make_directory(home);
  write(home / kAuthorityFile, authority.certificate);
  write(home / kKeyFile, made.key);
  write(home / kCertificateFile, made.certificate);
}

}  // namespace

std::vector<Identity> make_credentials(const fs::path& directory,
                                       std::span<const std::string> regions, int valid_days) {
  make_directory(directory);
  const Descriptor lock(::open(directory.c_str(), O_RDONLY | O_CLOEXEC));
  if (!lock || ::flock(lock.get(), LOCK_EX) != 0) {
    refuse("cannot lock {}: {}", directory.string(), errno_text());
  }

  std::vector<Identity> holders = {{Who::coordinator}, {Who::operator_}, {Who::reader}};
  for (const std::string& region : regions) holders.push_back({Who::region, region});
  bool any_issued = false;
  std::erase_if(holders, [&](const Identity& holder) {
    const fs::path file = credentials_of(directory, holder) / kCertificateFile;
    if (!exists(file)) return false;
    any_issued = true;
    return !lapse_of(*read_certificate(file));
  });
  if (holders.empty()) return holders;

  // A second authority beside the first one's certificates would split the run in two.
  const fs::path home = directory / "authority";
  const Signed authority =
      any_issued || exists(home / kAuthorityFile) ? read_authority(home) : make_authority(home);
  for (const Identity& holder : holders) {
    issue(authority, holder, valid_days, credentials_of(directory, holder));
  }
  return holders;
}

fs::path credentials_of(const fs::path& directory, const Identity& holder) {
  return directory / (holder.kind == Who::region ? "regions/" + holder.region : holder.path());
}

}  // namespace farsync
