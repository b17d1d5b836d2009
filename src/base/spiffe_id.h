// A workload's identity: spiffe://<trust domain>/ns/<namespace>/sa/<service account>.
#pragma once

#include <compare>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace culvert {

class SpiffeId {
 public:
  // Accepts exactly the form above. Each of the three parts is made of letters, digits, dots,
  // hyphens and underscores, and is no dot segment.
  [[nodiscard]] static std::optional<SpiffeId> Parse(std::string_view uri);
  // Parses an identity that the predecessor has accepted. Its parts may be any visible ASCII.
  [[nodiscard]] static std::optional<SpiffeId> Restore(std::string_view uri);
  // Fails for parts that would not parse back to themselves.
  [[nodiscard]] static std::optional<SpiffeId> Make(std::string_view trust_domain,
                                                    std::string_view ns,
                                                    std::string_view service_account);

  [[nodiscard]] const std::string& uri() const { return uri_; }
  // Returns the URI without "spiffe://", as policies name it.
  [[nodiscard]] std::string_view principal() const;
  [[nodiscard]] std::string_view trust_domain() const { return Segment(0); }
  [[nodiscard]] std::string_view ns() const { return Segment(2); }
  [[nodiscard]] std::string_view service_account() const { return Segment(4); }

  auto operator<=>(const SpiffeId&) const = default;

 private:
  explicit SpiffeId(std::string_view uri) : uri_(uri) {}
  [[nodiscard]] std::string_view Segment(unsigned index) const;

  std::string uri_;
};

}  // namespace culvert

template <>
struct std::hash<culvert::SpiffeId> {
  std::size_t operator()(const culvert::SpiffeId& id) const noexcept {
    return std::hash<std::string>()(id.uri());
  }
};
