// The control plane's messages, from their bytes to a mesh in use.
// Each piece is a letter and a message: "a" an address, "p" a policy, any other a whole response.
#include <algorithm>
#include <string>
#include <utility>
#include <variant>

#include "discovery.pb.h"
#include "tests/fuzz/mesh_checks.h"
#include "tests/fuzz/target.h"
#include "xds/address_resource.h"
#include "xds/policy_resource.h"
#include "xds/response.h"

namespace culvert::xds {
namespace {

void ApplyAddress(mesh::Store& store, std::string_view body) {
  Result<AddressRecord> record = DecodeAddress(body);
  if (record) std::visit([&](auto& value) { store.Upsert(std::move(value)); }, *record);
}

void ApplyPolicy(mesh::Store& store, std::string_view body) {
  if (Result<DecodedPolicy> decoded = DecodePolicy(body)) {
    // The outline agrees with the whole, wherever it can be read too.
    if (const auto outline = DecodeOutline(body)) {
      CULVERT_CHECK(outline->policy.scope == decoded->policy.scope);
      CULVERT_CHECK(outline->policy.action == decoded->policy.action);
      CULVERT_CHECK(outline->policy.dry_run == decoded->policy.dry_run);
      CULVERT_CHECK(outline->scope_unknown == decoded->scope_unknown);
    }
    store.Upsert(std::move(decoded->policy));
  } else if (auto outline = DecodeOutline(body)) {
    store.Upsert(std::move(outline->policy));
  }
}

// Where both take the message, our reader sees what protobuf's own parser sees.
void ReadResponse(const std::string& bytes) {
  Result<Response> ours = Response::Parse(control::Message(bytes));
  if (!ours) return;
  CULVERT_CHECK(CanEcho(ours->nonce()) && CanEcho(ours->type_url()));
  envoy::service::discovery::v3::DeltaDiscoveryResponse theirs;
  const bool comparable = theirs.ParseFromString(bytes);

  int resources = 0;
  for (; const std::optional<Resource> resource = ours->NextResource(); ++resources) {
    if (!comparable || !resource->body) continue;
    CULVERT_CHECK(resources < theirs.resources_size());
    const auto& expected = theirs.resources(resources);
    CULVERT_CHECK(resource->name == expected.name() && resource->version == expected.version());
    CULVERT_CHECK(std::ranges::equal(resource->aliases, expected.aliases()));
    CULVERT_CHECK(*resource->body == expected.resource().value());
  }
  CULVERT_CHECK(std::cmp_equal(resources, ours->resource_count()));
  std::vector<std::string> removals;
  while (const auto name = ours->NextRemoval()) removals.emplace_back(*name);

  if (!comparable) return;
  CULVERT_CHECK(ours->nonce() == theirs.nonce() && ours->type_url() == theirs.type_url());
  CULVERT_CHECK(resources == theirs.resources_size());
  CULVERT_CHECK(std::ranges::equal(removals, theirs.removed_resources()));
}

void FuzzXds(fuzz::Input& input) {
  mesh::Store store;
  while (!input.empty()) {
    const std::uint8_t kind = input.U8();
    const std::string message = input.Piece();
    if (kind == 'a') {
      ApplyAddress(store, message);
    } else if (kind == 'p') {
      ApplyPolicy(store, message);
    } else {
      ReadResponse(message);
    }
  }
  fuzz::CheckMesh(store);
}

const fuzz::Registration kXdsTarget("xds", FuzzXds);

}  // namespace
}  // namespace culvert::xds
