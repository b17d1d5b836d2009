// The TLS versions, suites and groups that we speak.
#pragma once

#include "base/error.h"

struct ssl_ctx_st;  // OpenSSL's SSL_CTX.

namespace culvert::tls {

struct Policy {
  bool allow_tls12 = false;  // TLS12_ENABLED. `pqc` overrides it, since that needs TLS 1.3.
  bool pqc = false;          // COMPLIANCE_POLICY=pqc: X25519MLKEM768 and no other group.
};

// Fails, saying what is missing, if the OpenSSL that we run on cannot honour the policy.
[[nodiscard]] Result<> CheckPolicy(const Policy& policy);

// Sets versions, suites, groups, signature algorithms, security level and options, replacing
// whatever the system's openssl.cnf chose. Call it first on a new context: it resets the options.
[[nodiscard]] Result<> ApplyPolicy(const Policy& policy, ssl_ctx_st* context);

}  // namespace culvert::tls
