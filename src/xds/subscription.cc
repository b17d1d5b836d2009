#include "xds/subscription.h"

#include <utility>

#include "mesh/store.h"
#include "xds/address_resource.h"
#include "xds/policy_resource.h"
#include "xds/stats.h"

namespace culvert::xds {
namespace {

// A map entry's three tags and three lengths. Counted high, so the list is sure to fit.
constexpr std::size_t EntryBytes(std::string_view name, std::string_view version) {
  const std::size_t text = name.size() + version.size();
  return text + (text + 4 < 128 ? 6 : 12);
}

// Removals go by name, so a record under another key could never be removed.
Result<> CheckName(std::string_view name, std::string_view key) {
  if (name != key) return Fail("its body is for \"{}\"", key);
  return {};
}

std::string VersionOf(const Resource& resource) {
  return std::string(CanEcho(resource.version) ? resource.version : "");
}

}  // namespace

std::string_view Subscription::type_url() const {
  return type_ == Type::kAddress ? kAddressType : kAuthorizationType;
}

Request Subscription::Open(bool may_list_versions) {
  std::size_t bytes = 0;
  for (const auto& [name, held] : held_) bytes += EntryBytes(name, held.version);
  has_doubts_ = !held_.empty() && (!may_list_versions || bytes > kMaxVersionListBytes);

  Request request{.type_url = type_url()};
  for (auto& [name, held] : held_) {
    held.doubted = has_doubts_;
    if (!has_doubts_) request.held_versions.emplace_back(name, held.version);
  }
  return request;
}

void Subscription::RemoveDoubted() {
  has_doubts_ = false;
  std::erase_if(held_, [this](const auto& entry) {
    if (entry.second.doubted) RemoveRecord(entry.first, entry.second);
    return entry.second.doubted;
  });
}

Result<> Subscription::Apply(const Resource& resource) {
  const auto found = held_.find(resource.name);
  Held* before = found == held_.end() ? nullptr : &found->second;
  if (before != nullptr) before->doubted = false;
  if (!resource.body) return std::unexpected(resource.body.error());
  return type_ == Type::kAddress ? ApplyAddress(resource, before) : ApplyPolicy(resource, before);
}

Result<> Subscription::ApplyAddress(const Resource& resource, const Held* before) {
  Result<AddressRecord> record = DecodeAddress(*resource.body);
  if (!record) return std::unexpected(record.error());
  const auto* service = std::get_if<mesh::Service>(&*record);
  const bool is_service = service != nullptr;
  Result<> named =
      is_service ? CheckName(resource.name, fmt::format("{}/{}", service->ns, service->hostname))
                 : CheckName(resource.name, std::get<mesh::Workload>(*record).uid);
  if (!named) return named;

  if (before != nullptr && before->is_service != is_service) RemoveRecord(resource.name, *before);
  std::visit([this](auto& value) { store_.Upsert(std::move(value)); }, *record);
  held_[std::string(resource.name)] = {.version = VersionOf(resource), .is_service = is_service};
  return {};
}

Result<> Subscription::ApplyPolicy(const Resource& resource, const Held* before) {
  Result<DecodedPolicy> decoded = DecodePolicy(*resource.body);
  if (!decoded) return std::unexpected(decoded.error());
  if (Result<> named = CheckName(resource.name, decoded->policy.Key()); !named) return named;

  const std::optional<Error>& fault = decoded->fault;
  if (fault && before != nullptr && !before->is_stand_in) return std::unexpected(*fault);
  // With no predecessor to keep, leaving a faulty policy out would let in whom it keeps out.
  store_.Upsert(std::move(decoded->policy));
  held_[std::string(resource.name)] = {.version = fault ? "" : VersionOf(resource),
                                       .is_stand_in = fault.has_value()};
  if (fault) return Fail("{} (its strictest reading is enforced)", fault->message);
  return {};
}

void Subscription::Remove(std::string_view name) {
  const auto found = held_.find(name);
  if (found == held_.end()) return;
  RemoveRecord(name, found->second);
  held_.erase(found);
}

void Subscription::RemoveRecord(std::string_view name, const Held& held) {
  if (type_ == Type::kAuthorization) {
    store_.RemovePolicy(name);
  } else if (held.is_service) {
    store_.RemoveService(name);
  } else {
    store_.RemoveWorkload(name);
  }
}

}  // namespace culvert::xds
