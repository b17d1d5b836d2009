#include "tls/x509/path.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <ctime>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/check.h"
#include "tls/x509/certificate.h"
#include "tls/x509/policy_constraints.h"
#include "tls/x509/signature_memo.h"

namespace culvert::tls {
namespace {

// These bound one search, and are far above what a real bundle and chain need.
constexpr int kMaxSignatureChecks = 128;
constexpr int kMaxPartialPaths = 256;

using Path = std::vector<X509*>;  // The leaf comes first.

// Lets OpenSSL build only the path that is in the store's application data.
int IsNextOnPath(X509_STORE_CTX* store, X509* subject, X509* issuer) {
  const Path& path = *static_cast<const Path*>(X509_STORE_CTX_get_app_data(store));
  return std::ranges::search(path, std::array{subject, issuer}).empty() ? 0 : 1;
}

// Takes the place of OpenSSL's step for signatures and dates: the search has checked the former.
int CheckDates(X509_STORE_CTX* store) {
  const std::time_t now = X509_VERIFY_PARAM_get_time(X509_STORE_CTX_get0_param(store));
  const auto* path = X509_STORE_CTX_get0_chain(store);
  for (int depth = 0; depth < sk_X509_num(path); ++depth) {
    const int error = CheckValidityPeriod(*sk_X509_value(path, depth), now);
    if (error == X509_V_OK) continue;
    X509_STORE_CTX_set_error(store, error);
    X509_STORE_CTX_set_error_depth(store, depth);
    return 0;
  }
  return 1;
}

X509_STORE* GivenPathStore() {
  static X509_STORE* const kStore = [] {
    X509_STORE* store = X509_STORE_new();
    CULVERT_CHECK(store != nullptr);
    X509_STORE_set_check_issued(store, IsNextOnPath);
    X509_STORE_set_verify(store, CheckDates);
    return store;
  }();
  return kStore;
}

// Without key identifiers, OpenSSL takes a CA that another CA of the same name has signed for a
// self-signed one, and ends the path there. This copy says that another certificate issued it.
Certificate CopyAsCrossSigned(const X509* certificate) {
  Certificate copy(X509_dup(certificate));
  const Owned<AUTHORITY_KEYID, AUTHORITY_KEYID_free> issuer(AUTHORITY_KEYID_new());
  CULVERT_CHECK(issuer != nullptr);
  issuer->serial = ASN1_INTEGER_new();
  const int other_serial = ASN1_INTEGER_get(X509_get0_serialNumber(certificate)) == 1 ? 2 : 1;
  const bool made = copy != nullptr && issuer->serial != nullptr &&
                    ASN1_INTEGER_set(issuer->serial, other_serial) == 1 &&
                    X509_add1_ext_i2d(copy.get(), NID_authority_key_identifier, issuer.get(), 0,
                                      X509V3_ADD_REPLACE) == 1;
  return made ? std::move(copy) : nullptr;
}

struct Verdict {
  int error = X509_V_OK;
  int depth = 0;
};

// Verifies everything but the signatures, by the rules that `store` has for purpose, key strength
// and time.
Verdict VerifyGivenPath(X509_STORE_CTX* store, Path path) {
  std::vector<Certificate> copies;
  for (X509*& ca : std::span(path).subspan(1, path.size() - 2)) {
    if (X509_self_signed(ca, 0) != 1) continue;
    ca = copies.emplace_back(CopyAsCrossSigned(ca)).get();
    if (ca == nullptr) return {X509_V_ERR_UNSPECIFIED};
  }
  const CertificateStack below = StackOf(std::span(path).first(path.size() - 1));
  const CertificateStack anchor = StackOf(std::span(path).last(1));
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> trial(X509_STORE_CTX_new());
  if (trial == nullptr ||
      X509_STORE_CTX_init(trial.get(), GivenPathStore(), path.front(), below.get()) != 1 ||
      X509_VERIFY_PARAM_set1(X509_STORE_CTX_get0_param(trial.get()),
                             X509_STORE_CTX_get0_param(store)) != 1 ||
      X509_STORE_CTX_set_app_data(trial.get(), &path) != 1) {
    return {X509_V_ERR_UNSPECIFIED};
  }
  X509_STORE_CTX_set0_trusted_stack(trial.get(), anchor.get());
  if (X509_verify_cert(trial.get()) != 1) {
    const int error = X509_STORE_CTX_get_error(trial.get());
    return {error == X509_V_OK ? X509_V_ERR_UNSPECIFIED : error,
            X509_STORE_CTX_get_error_depth(trial.get())};
  }
  if (!MeetsPolicyConstraints(*trial)) return {X509_V_ERR_NO_EXPLICIT_POLICY};
  return {};
}

// The search first learns who signed whom, from the anchors down, so that it never computes with a
// key that the peer has made up. Then it tries each way up from the leaf.
class PathSearch {
 public:
  explicit PathSearch(X509_STORE_CTX* store) : store_(store) {
    presented_.push_back(X509_STORE_CTX_get0_cert(store));
    for (X509* certificate : Elements(X509_STORE_CTX_get0_untrusted(store))) {
      if (!Includes(presented_, certificate)) presented_.push_back(certificate);
    }
  }

  bool Run() {
    FindAnchors();
    FindIssuers();
    Path path{presented_.front()};
    return Extend(path);
  }

 private:
  void FindAnchors() {
    for (const X509* certificate : presented_) {
      const auto& named =
          held_.emplace_back(X509_STORE_CTX_get1_certs(store_, X509_get_issuer_name(certificate)));
      for (X509* anchor : Elements(named.get())) {
        if (!Includes(anchors_, anchor)) anchors_.push_back(anchor);
      }
    }
  }

  // Key identifiers are no guide: a CA that is issued again for the same key may get another.
  void FindIssuers() {
    std::vector<X509*> signers = anchors_;
    int checks_left = kMaxSignatureChecks;
    for (std::size_t next = 0; next < signers.size(); ++next) {
      X509* signer = signers[next];
      for (X509* subject : presented_) {
        if (X509_NAME_cmp(X509_get_issuer_name(subject), X509_get_subject_name(signer)) != 0 ||
            X509_cmp(subject, signer) == 0) {
          continue;
        }
        if (checks_left-- == 0) return;
        EVP_PKEY* key = X509_get0_pubkey(signer);
        if (key == nullptr || X509_verify(subject, key) != 1) continue;
        issuers_[subject].push_back(signer);
        if (X509_check_ca(subject) != 0 && !Includes(signers, subject)) signers.push_back(subject);
      }
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): kMaxSignatureChecks bounds the length of a path.
  bool Extend(Path& path) {
    for (X509* issuer : issuers_[path.back()]) {
      if (Includes(path, issuer)) continue;
      if (++partial_paths_ > kMaxPartialPaths) return false;
      path.push_back(issuer);
      if (Includes(anchors_, issuer) ? Try(path) : Extend(path)) return true;
      path.pop_back();
    }
    return false;
  }

  // The error of a properly signed path replaces that of OpenSSL's guess, which says less.
  bool Try(const Path& path) {
    const Verdict verdict = VerifyGivenPath(store_, path);
    CertificateStack chain = StackOf(path);
    X509_STORE_CTX_set_error(store_, verdict.error);
    X509_STORE_CTX_set_error_depth(store_, verdict.depth);
    X509_STORE_CTX_set_current_cert(store_, sk_X509_value(chain.get(), verdict.depth));
    X509_STORE_CTX_set0_verified_chain(store_, chain.release());
    return verdict.error == X509_V_OK;
  }

  X509_STORE_CTX* store_;
  std::vector<X509*> presented_;  // The leaf comes first, and there are no duplicates.
  std::vector<CertificateStack> held_;
  std::vector<X509*> anchors_;
  std::map<const X509*, std::vector<X509*>> issuers_;
  int partial_paths_ = 0;
};

}  // namespace

bool VerifyPath(X509_STORE_CTX* store, WallTime now) {
  X509_STORE_CTX_set_time(store, 0, std::chrono::system_clock::to_time_t(now));
  X509_STORE_CTX_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  UseSignatureMemo(store);
  // What a wrong guess leaves in the error queue would make libssl fail the handshake.
  ERR_set_mark();
  bool valid = X509_verify_cert(store) == 1;
  if (valid && !MeetsPolicyConstraints(*store)) {
    X509_STORE_CTX_set_error(store, X509_V_ERR_NO_EXPLICIT_POLICY);
    valid = false;
  }
  if (!valid) valid = PathSearch(store).Run();
  ERR_pop_to_mark();
  return valid;
}

}  // namespace culvert::tls
