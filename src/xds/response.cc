#include "xds/response.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/text.h"
#include "discovery.pb.h"
#include "xds/field_walker.h"

namespace culvert::xds {
namespace {

using WireResponse = envoy::service::discovery::v3::DeltaDiscoveryResponse;
using WireResource = envoy::service::discovery::v3::Resource;

// The limit is ample for a type, a nonce, a version or a name.
constexpr std::size_t kMaxEchoBytes = kKiB;
// Parsing can multiply a size by a hundred. Kubernetes stores no object above 1.5 MiB.
constexpr std::size_t kMaxResourceBytes = 4 * kMiB;

// Returns the next field with that number at or after `offset`, which is moved past it.
std::optional<std::string_view> SeekField(std::string_view message, std::size_t& offset,
                                          int number) {
  FieldWalker walker(message.substr(offset));
  while (const auto field = walker.Next()) {
    if (field->number != number) continue;
    offset += walker.position();
    return field->value;
  }
  offset = message.size();
  return std::nullopt;
}

Result<std::string_view> UnwrapAny(std::string_view any) {
  std::string_view value;
  FieldWalker walker(any);
  while (const auto field = walker.Next()) {
    if (field->number == google::protobuf::Any::kValueFieldNumber) value = field->value;
  }
  if (walker.broken()) return Fail("it cannot be decoded");
  return value;
}

Resource ReadResource(std::string_view bytes) {
  Resource resource;
  std::optional<std::string_view> any;
  const bool fits = bytes.size() <= kMaxResourceBytes;
  FieldWalker walker(bytes);
  while (const auto field = walker.Next()) {
    if (field->number == WireResource::kNameFieldNumber) resource.name = field->value;
    if (field->number == WireResource::kResourceFieldNumber) any = field->value;
    if (!fits) continue;
    if (field->number == WireResource::kVersionFieldNumber) resource.version = field->value;
    if (field->number == WireResource::kAliasesFieldNumber)
      resource.aliases.push_back(field->value);
  }
  resource.body = any ? UnwrapAny(*any) : Fail("it has no body");
  if (walker.broken()) resource.body = Fail("it cannot be decoded");
  if (!fits) {
    resource.oversized_body = resource.body.value_or("");
    resource.body = Fail("it is larger than {} bytes", kMaxResourceBytes);
  }
  return resource;
}

}  // namespace

bool CanEcho(std::string_view text) {
  return text.size() <= kMaxEchoBytes && Printable(text) == text;
}

Result<Response> Response::Parse(control::Message message) {
  Response response(std::move(message));
  std::string_view type_url;
  std::string_view nonce;
  response.removals_at_ = response.size_bytes();
  FieldWalker walker(response.message_.bytes());
  for (std::size_t start = 0; const auto field = walker.Next(); start = walker.position()) {
    if (field->number == WireResponse::kResourcesFieldNumber) ++response.resource_count_;
    if (field->number == WireResponse::kTypeUrlFieldNumber) type_url = field->value;
    if (field->number == WireResponse::kNonceFieldNumber) nonce = field->value;
    if (field->number == WireResponse::kRemovedResourcesFieldNumber) {
      response.removals_at_ = std::min(response.removals_at_, start);
    }
  }
  if (walker.broken()) return Fail("it is not a protobuf message");
  if (!CanEcho(type_url) || !CanEcho(nonce)) {
    return Fail("its type and nonce must be text of at most {} bytes", kMaxEchoBytes);
  }
  response.type_url_ = type_url;
  response.nonce_ = nonce;
  return response;
}

std::optional<Resource> Response::NextResource() {
  message_.Discard(std::min(resources_at_, removals_at_));
  const auto bytes =
      SeekField(message_.bytes(), resources_at_, WireResponse::kResourcesFieldNumber);
  if (!bytes) return std::nullopt;
  return ReadResource(*bytes);
}

std::optional<std::string_view> Response::NextRemoval() {
  return SeekField(message_.bytes(), removals_at_, WireResponse::kRemovedResourcesFieldNumber);
}

}  // namespace culvert::xds
