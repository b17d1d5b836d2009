// Reads a DeltaDiscoveryResponse in place, one resource at a time. Protobuf's own parser would
// hold a second, larger copy of the whole mesh, and refuse all of it for one bad name.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "control/message.h"

namespace culvert::xds {

// The fields are views into the response, valid until its next resource is read.
struct Resource {
  std::string_view name;
  std::string_view version;
  std::vector<std::string_view> aliases;
  Result<std::string_view> body;
  // A body that was refused for its size alone. It may be walked, but not parsed.
  std::string_view oversized_body;
};

// Returns whether untrusted text is safe to put into a request. A server drops a stream for one
// string that is not UTF-8.
[[nodiscard]] bool CanEcho(std::string_view text);

class Response {
 public:
  // Fails if the outer message is broken: not even its nonce can then be trusted.
  [[nodiscard]] static Result<Response> Parse(control::Message message);

  [[nodiscard]] const std::string& type_url() const { return type_url_; }
  [[nodiscard]] const std::string& nonce() const { return nonce_; }
  [[nodiscard]] std::size_t size_bytes() const { return message_.bytes().size(); }
  [[nodiscard]] std::size_t resource_count() const { return resource_count_; }

  // Each returns nothing after the last. Resources must be read first.
  [[nodiscard]] std::optional<Resource> NextResource();
  [[nodiscard]] std::optional<std::string_view> NextRemoval();

 private:
  explicit Response(control::Message message) : message_(std::move(message)) {}

  control::Message message_;
  std::string type_url_;
  std::string nonce_;
  std::size_t resource_count_ = 0;
  // These are the offsets to read from next. The memory before both is freed.
  std::size_t resources_at_ = 0;
  std::size_t removals_at_ = 0;
};

}  // namespace culvert::xds
