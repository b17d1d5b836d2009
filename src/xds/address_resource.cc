#include "xds/address_resource.h"

#include <algorithm>
#include <array>
#include <utility>

#include "workload.pb.h"
#include "xds/entry_count.h"
#include "xds/field_reader.h"

namespace culvert::xds {
namespace {

namespace wire = istio::workload;

// The arena holds an ordinary resource, so that parsing one hardly touches the heap.
constexpr std::size_t kArenaBytes = 8 * kKiB;

class AddressReader : public FieldReader {
 public:
  mesh::Workload Workload(const wire::Workload& in) {
    if (in.uid().empty()) Fault("the workload has no uid");
    mesh::Workload out{
        .uid = in.uid(),
        .name = in.name(),
        .ns = in.namespace_(),
        .service_account = in.service_account(),
        .trust_domain = in.trust_domain(),
        .cluster_id = in.cluster_id(),
        .network = in.network(),
        .node = in.node(),
        .hostname = in.hostname(),
        .workload_name = in.workload_name(),
        .canonical_name = in.canonical_name(),
        .canonical_revision = in.canonical_revision(),
        .locality = {in.locality().region(), in.locality().zone(), in.locality().subzone()},
        .services = Memberships(in),
        .authorization_policies = std::vector<mesh::Name>(in.authorization_policies().begin(),
                                                          in.authorization_policies().end()),
        .capacity = in.has_capacity() ? in.capacity().value() : 1,
        .protocol = Protocol(in.tunnel_protocol()),
        .workload_type = Type(in.workload_type()),
        .healthy = !IsOne("status", in.status()),
        .host_network = IsOne("network mode", in.network_mode()),
        .native_tunnel = in.native_tunnel(),
    };
    out.ips.reserve(static_cast<std::size_t>(in.addresses_size()));
    for (const std::string& address : in.addresses()) out.ips.push_back(Ip(address));
    if (in.has_waypoint()) out.waypoint = Gateway(in.waypoint());
    if (in.has_network_gateway()) out.network_gateway = Gateway(in.network_gateway());
    if (in.has_application_tunnel()) out.application_tunnel = Tunnel(in.application_tunnel());
    return out;
  }

  mesh::Service Service(const wire::Service& in) {
    using enum mesh::IpFamilies;
    mesh::Service out{
        .name = in.name(),
        .ns = in.namespace_(),
        .hostname = in.hostname(),
        .ports = Ports(in.ports()),
        .subject_alt_names = {in.subject_alt_names().begin(), in.subject_alt_names().end()},
        .load_balancing = Balancing(in.load_balancing()),
        .ip_families =
            Enum("IP family", in.ip_families(), std::array{kAutomatic, kV4Only, kV6Only, kDual}),
        .visibility = in.visibility() == wire::Service::NAMESPACE ? mesh::Visibility::kNamespace
                                                                  : mesh::Visibility::kPublic,
        .canonical = in.canonical(),
    };
    // A key is split at its first slash, so such a service could never be removed.
    if (in.namespace_().contains('/')) Fault("the namespace has a '/'");
    for (const wire::NetworkAddress& vip : in.addresses()) {
      if (!vip.has_length()) {
        out.vips.push_back({vip.network(), Ip(vip.address())});
      } else if (const std::optional<Cidr> cidr = Prefix(vip.address(), vip.length())) {
        out.cidr_vips.push_back({vip.network(), *cidr});
      }
    }
    if (in.has_waypoint()) out.waypoint = Gateway(in.waypoint());
    for (const wire::WeightedWaypoint& waypoint : in.weighted_waypoints()) {
      out.weighted_waypoints.push_back({Gateway(waypoint.destination()), waypoint.weight()});
    }
    return out;
  }

 private:
  std::vector<mesh::Port> Ports(const google::protobuf::RepeatedPtrField<wire::Port>& in) {
    std::vector<mesh::Port> out;
    out.reserve(static_cast<std::size_t>(in.size()));
    for (const wire::Port& port : in) {
      out.push_back({Port(port.service_port()), Port(port.target_port())});
    }
    return out;
  }

  std::vector<mesh::Membership> Memberships(const wire::Workload& in) {
    std::vector<mesh::Membership> out;
    for (const auto& [key, ports] : in.services()) {
      if (auto service = mesh::NamespacedHostname::Parse(key)) {
        out.push_back({*std::move(service), Ports(ports.ports())});
      } else {
        Fault("service \"{}\" is not namespace/hostname", key);
      }
    }
    // A map has no order, and equal records must compare equal.
    std::ranges::sort(out, {}, [](const mesh::Membership& membership) {
      return std::pair(membership.service.ns.view(), membership.service.hostname.view());
    });
    return out;
  }

  mesh::Gateway Gateway(const wire::GatewayAddress& in) {
    mesh::Gateway out{.hbone_port = Port(in.hbone_mtls_port())};
    if (in.has_address()) {
      out.destination = mesh::NetworkAddress{in.address().network(), Ip(in.address().address())};
    } else if (in.has_hostname()) {
      out.destination =
          mesh::NamespacedHostname{in.hostname().namespace_(), in.hostname().hostname()};
    } else {
      Fault("a gateway has no destination");
    }
    return out;
  }

  mesh::TunnelProtocol Protocol(wire::TunnelProtocol in) {
    using enum mesh::TunnelProtocol;
    if (in == wire::LEGACY_ISTIO_MTLS) Fault("LEGACY_ISTIO_MTLS is not supported");
    return IsOne("tunnel protocol", in) ? kHbone : kTcp;
  }

  // The type is only displayed, so an unknown one is not an error.
  mesh::WorkloadType Type(wire::WorkloadType in) {
    using enum mesh::WorkloadType;
    if (!wire::WorkloadType_IsValid(in)) return kDeployment;
    return Enum("workload type", in, std::array{kDeployment, kCronJob, kPod, kJob});
  }

  mesh::ApplicationTunnel Tunnel(const wire::ApplicationTunnel& in) {
    using enum mesh::ApplicationTunnel::Protocol;
    return {IsOne("application tunnel protocol", in.protocol()) ? kProxy : kNone, Port(in.port())};
  }

  mesh::LoadBalancing Balancing(const wire::LoadBalancing& in) {
    using enum mesh::LoadBalancing::Mode;
    using enum mesh::LoadBalancing::Scope;
    mesh::LoadBalancing out{
        .mode = Enum("load balancing mode", in.mode(),
                     std::array{kStandard, kStrict, kFailover, kPassthrough}),
        .allow_unhealthy = IsOne("health policy", in.health_policy()),
    };
    for (const int scope : in.routing_preference()) {
      if (scope == wire::LoadBalancing::UNSPECIFIED_SCOPE)
        Fault("a routing preference is unspecified");
      out.preferences.push_back(
          Enum("routing preference", scope,
               std::array{kRegion, kRegion, kZone, kSubzone, kNode, kCluster, kNetwork}));
    }
    return out;
  }
};

}  // namespace

Result<AddressRecord> DecodeAddress(std::string_view body) {
  if (Result<> few = CheckEntryCount(*wire::Address::descriptor(), body); !few) {
    return std::unexpected(few.error());
  }
  alignas(std::max_align_t) std::array<char, kArenaBytes> block;  // NOLINT(*-member-init)
  google::protobuf::Arena arena(block.data(), block.size());
  auto& address = *google::protobuf::Arena::CreateMessage<wire::Address>(&arena);
  if (!address.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return Fail("its body cannot be decoded");
  }
  if (!address.has_workload() && !address.has_service()) {
    return Fail("it is neither a workload nor a service");
  }
  AddressReader reader;
  AddressRecord record = address.has_workload() ? AddressRecord(reader.Workload(address.workload()))
                                                : AddressRecord(reader.Service(address.service()));
  if (const auto& fault = reader.first_fault()) return std::unexpected(*fault);
  return record;
}

}  // namespace culvert::xds
