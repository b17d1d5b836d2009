#include "xds/subscription.h"

#include <algorithm>
#include <utility>

#include "mesh/store.h"
#include "xds/address_resource.h"
#include "xds/policy_resource.h"
#include "xds/stats.h"

namespace culvert::xds {
namespace {

// Returns a map entry's size with its three tags and three lengths. It errs high, so the list is
// sure to fit.
constexpr std::size_t EntryBytes(std::string_view name, std::string_view version) {
  const std::size_t text = name.size() + version.size();
  return text + (text + 4 < 128 ? 6 : 12);
}

// Removals go by name, so a record under another key could never be removed.
Result<> CheckName(std::string_view name, std::string_view key) {
  if (name != key) return Fail("its body is for \"{}\"", key);
  return {};
}

// Reads the whole policy or, failing that, whom it applies to.
Result<DecodedPolicy> ReadPolicy(const Resource& resource) {
  Result<DecodedPolicy> whole =
      resource.body ? DecodePolicy(*resource.body) : std::unexpected(resource.body.error());
  if (whole) return whole;
  auto outline = DecodeOutline(resource.body.value_or(resource.oversized_body));
  if (!outline) return whole;
  outline->fault = whole.error();
  return *std::move(outline);
}

}  // namespace

std::string_view Subscription::type_url() const {
  return type_ == Type::kAddress ? kAddressType : kAuthorizationType;
}

Request Subscription::Open(bool may_list_versions) {
  std::size_t bytes = 0;
  for (const Held& held : held_) bytes += EntryBytes(held.name(), held.version());
  has_unconfirmed_ = !held_.empty() && (!may_list_versions || bytes > kMaxVersionListBytes);

  Request request{.type_url = type_url()};
  for (const Held& held : held_) {
    held.unconfirmed = has_unconfirmed_;
    if (!has_unconfirmed_) request.held_versions.emplace_back(held.name(), held.version());
  }
  return request;
}

void Subscription::RemoveUnconfirmed() {
  has_unconfirmed_ = false;
  erase_if(held_, [this](const Held& held) {
    if (held.unconfirmed) RemoveRecord(held);
    return held.unconfirmed;
  });
  ShrinkIfSparse();
}

Result<> Subscription::Apply(const Resource& resource) {
  const auto found = held_.find(resource.name);
  const Held* before = found == held_.end() ? nullptr : &*found;
  if (before != nullptr && std::exchange(before->unconfirmed, false)) confirmed_ = true;
  return type_ == Type::kAddress ? ApplyAddress(resource, before) : ApplyPolicy(resource, before);
}

Result<> Subscription::ApplyAddress(const Resource& resource, const Held* before) {
  if (!resource.body) return std::unexpected(resource.body.error());
  Result<AddressRecord> record = DecodeAddress(*resource.body);
  if (!record) return std::unexpected(record.error());
  const auto* service = std::get_if<mesh::Service>(&*record);
  const bool is_service = service != nullptr;
  Result<> named =
      is_service ? CheckName(resource.name, fmt::format("{}/{}", service->ns, service->hostname))
                 : CheckName(resource.name, std::get<mesh::Workload>(*record).uid);
  if (!named) return named;

  const Kind kind = is_service ? Kind::kService : Kind::kWorkload;
  if (before != nullptr && before->kind != kind) RemoveRecord(*before);
  std::visit([this](auto& value) { store_.Upsert(std::move(value)); }, *record);
  Hold(resource.name, resource.version, kind, before != nullptr);
  return {};
}

Result<> Subscription::ApplyPolicy(const Resource& resource, const Held* before) {
  Result<DecodedPolicy> decoded = ReadPolicy(resource);
  if (!decoded && before != nullptr) return std::unexpected(decoded.error());
  if (!decoded) decoded = Unreadable(decoded.error());
  auto& [policy, fault, scope_unknown] = *decoded;
  if (Result<> named = CheckName(resource.name, policy.Key()); !named) {
    if (!fault) fault = named.error();
    // What is held is named in later requests.
    if (!CanEcho(resource.name) || !Rename(*decoded, resource.name)) return std::unexpected(*fault);
  }

  if (fault && before != nullptr && before->kind == Kind::kPolicy) return std::unexpected(*fault);
  ForgetScope(policy.Key());
  if (scope_unknown && IsRootNamespace(policy.ns)) {
    policy.scope = mesh::Policy::Scope::kGlobal;
  } else if (scope_unknown) {
    unscoped_.emplace(policy.Key(), policy);
  } else if (!fault && policy.scope == mesh::Policy::Scope::kGlobal) {
    NoteGlobal(policy);
  }
  // With no earlier version to keep, leaving a faulty policy out would let in whom it keeps out.
  store_.Upsert(std::move(policy));
  Hold(resource.name, fault ? "" : resource.version, fault ? Kind::kPlaceholder : Kind::kPolicy,
       before != nullptr);
  if (fault) return Fail("{} (its strictest reading is enforced)", fault->message);
  return {};
}

// The mesh's configuration can name any namespace, and only a global policy tells us which.
bool Subscription::IsRootNamespace(std::string_view ns) const {
  const std::string prefix = fmt::format("{}/", ns);
  const auto global = global_keys_.lower_bound(prefix);
  return (global != global_keys_.end() && global->starts_with(prefix)) ||
         std::ranges::count(assumed_roots_, ns) > 0;
}

void Subscription::ForgetScope(const std::string& key) {
  global_keys_.erase(key);
  unscoped_.erase(key);
}

void Subscription::NoteGlobal(const mesh::Policy& global) {
  global_keys_.insert(global.Key());
  for (auto [key, policy] : unscoped_) {
    if (policy.ns != global.ns) continue;
    policy.scope = mesh::Policy::Scope::kGlobal;
    store_.Upsert(std::move(policy));
  }
}

void Subscription::Hold(std::string_view name, std::string_view version, Kind kind, bool replaces) {
  if (!CanEcho(version)) version = {};
  if (replaces) held_.erase(name);
  Held held{.name_bytes = static_cast<std::uint32_t>(name.size()), .kind = kind};
  held.text.reserve(name.size() + version.size());
  held.text.append(name).append(version);
  held_.insert(std::move(held));
}

void Subscription::Remove(std::string_view name) {
  const auto found = held_.find(name);
  if (found == held_.end()) return;
  RemoveRecord(*found);
  held_.erase(found);
  ShrinkIfSparse();
}

void Subscription::ShrinkIfSparse() {
  constexpr std::size_t kSpareSlots = 1024;
  if (held_.bucket_count() > (8 * held_.size()) + kSpareSlots) held_.rehash(0);
}

void Subscription::RemoveRecord(const Held& held) {
  if (held.kind == Kind::kWorkload) {
    store_.RemoveWorkload(held.name());
  } else if (held.kind == Kind::kService) {
    store_.RemoveService(held.name());
  } else {
    store_.RemovePolicy(held.name());
    ForgetScope(std::string(held.name()));
  }
}

}  // namespace culvert::xds
