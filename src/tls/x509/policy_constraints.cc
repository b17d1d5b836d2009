#include "tls/x509/policy_constraints.h"

#include <openssl/x509v3.h>

#include <algorithm>
#include <vector>

#include "base/check.h"
#include "tls/x509/certificate.h"

namespace culvert::tls {
namespace {

void FreeObjectStack(STACK_OF(ASN1_OBJECT) * stack) { sk_ASN1_OBJECT_free(stack); }

bool HasPolicyConstraints(const X509* certificate) {
  return X509_get_ext_by_NID(certificate, NID_policy_constraints, -1) >= 0;
}

// OpenSSL reads no extension of the anchor, so its constraints become the initial settings. One
// that would begin part of the way down applies from the top.
unsigned FlagsOfAnchor(const X509* anchor, int certificates_below) {
  const auto is_under = [](const ASN1_INTEGER* skipped, int count) {
    return skipped != nullptr && ASN1_INTEGER_get(skipped) < count;
  };
  const Owned<POLICY_CONSTRAINTS, POLICY_CONSTRAINTS_free> constraints(
      static_cast<POLICY_CONSTRAINTS*>(
          X509_get_ext_d2i(anchor, NID_policy_constraints, nullptr, nullptr)));
  const Owned<ASN1_INTEGER, ASN1_INTEGER_free> inhibit_any(static_cast<ASN1_INTEGER*>(
      X509_get_ext_d2i(anchor, NID_inhibit_any_policy, nullptr, nullptr)));
  unsigned flags = is_under(inhibit_any.get(), certificates_below) ? X509_V_FLAG_INHIBIT_ANY : 0U;
  if (constraints == nullptr) return flags;
  if (is_under(constraints->requireExplicitPolicy, certificates_below + 1)) {
    flags |= unsigned{X509_V_FLAG_EXPLICIT_POLICY};
  }
  if (is_under(constraints->inhibitPolicyMapping, certificates_below - 1)) {
    flags |= unsigned{X509_V_FLAG_INHIBIT_MAP};
  }
  return flags;
}

}  // namespace

bool MeetsPolicyConstraints(const X509_STORE_CTX& store) {
  auto* chain = X509_STORE_CTX_get0_chain(&store);
  const std::vector<X509*> path = Elements(chain);
  // Only this extension can make a policy necessary.
  if (path.size() < 2 || std::ranges::none_of(path, HasPolicyConstraints)) return true;
  const Owned<STACK_OF(ASN1_OBJECT), FreeObjectStack> acceptable(sk_ASN1_OBJECT_new_null());
  CULVERT_CHECK(sk_ASN1_OBJECT_push(acceptable.get(), OBJ_nid2obj(NID_any_policy)) > 0);
  X509_POLICY_TREE* tree = nullptr;
  int required = 0;
  const int outcome = X509_policy_check(&tree, &required, chain, acceptable.get(),
                                        FlagsOfAnchor(path.back(), sk_X509_num(chain) - 1));
  X509_policy_tree_free(tree);
  return outcome == X509_PCY_TREE_VALID;
}

}  // namespace culvert::tls
