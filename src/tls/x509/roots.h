// The trust anchors that came with a certificate.
#pragma once

#include <openssl/types.h>

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "tls/x509/peer.h"

namespace culvert::tls {

// Roots are immutable, and shared between threads. They hold no private key, so a tunnel may keep
// them.
class Roots {
 public:
  // `store` holds the same certificates as `anchors`.
  Roots(std::set<Der> anchors, std::shared_ptr<X509_STORE> store)
      : anchors_(std::move(anchors)), store_(std::move(store)) {}

  [[nodiscard]] bool Holds(const Der& anchor) const { return anchors_.contains(anchor); }
  [[nodiscard]] bool HoldsAllOf(const Roots& other) const {
    return std::ranges::includes(anchors_, other.anchors_);
  }
  // Use the store only to verify, and never change it.
  [[nodiscard]] X509_STORE* store() const { return store_.get(); }

 private:
  std::set<Der> anchors_;
  std::shared_ptr<X509_STORE> store_;
};

using RootsPtr = std::shared_ptr<const Roots>;

}  // namespace culvert::tls
