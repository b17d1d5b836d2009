#include "proxy/outbound/outbound.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "mesh/on_demand.h"
#include "telemetry/baggage.h"

namespace culvert::proxy {
namespace {

constexpr std::size_t kMaxEndpointsTried = 3;
// An address that refuses costs only a round trip, so there is time for many of one hostname.
constexpr std::size_t kMaxAddressesTried = 16;
// Each replay of a CONNECT goes to another tunnel, so a few are plenty.
constexpr std::size_t kMaxReplays = 8;
// On-demand xDS asks for a target, its waypoints and their gateways.
constexpr std::size_t kMaxDemands = 16;

using Kind = mesh::Route::Kind;

bool IsTunnelled(const mesh::Route& route) {
  return route.kind == Kind::kHbone || route.kind == Kind::kDoubleHbone;
}

// Tells whether the next hop is a waypoint or a gateway, which passes the connection on.
bool HasIntermediary(const mesh::Route& route) {
  return route.via_waypoint() || route.kind == Kind::kDoubleHbone;
}

bool MayBeEnvoy(const mesh::Route& route) {
  return HasIntermediary(route) || route.workload->native_tunnel;
}

// Each pod has its own view: an endpoint that a NetworkPolicy hides from one may serve another.
mesh::EndpointKey AsSeenBy(const ServedPod& pod, mesh::EndpointKey endpoint) {
  endpoint.host ^= std::hash<std::string>()(pod.pod()->uid());
  return endpoint;
}

mesh::EndpointKey AtAddress(mesh::EndpointKey endpoint, const IpAddress& ip) {
  endpoint.host ^= std::hash<IpAddress>()(ip);
  return endpoint;
}

Failure NoHealthyUpstream(std::string_view cause) {
  return Failure::Local(Reason::kNoRoute, fmt::format("no healthy upstream: {}", cause));
}

}  // namespace

Outbound::Outbound(ServedPod& pod, const ClientProtocol& protocol, io::Handle<io::Channel> client,
                   const SocketAddress& source, const SocketAddress& target)
    : Setup(pod, {Direction::kOutbound, source, target}, std::move(client), /*holds_socket=*/true),
      protocol_(protocol) {}

Failure Outbound::LoopFailure() {
  return Failure::Local(Reason::kNoRoute, std::string(mesh::kRecursiveCall));
}

Setup::State Outbound::Route() {
  attempt_.reset();
  const Awaited<const mesh::Workload*> record = AwaitRecord(pod(), waiter());
  if (record.pending()) return State::kAwaitingRecord;
  if (record.failed()) return Refuse(record.failure());
  const mesh::Workload& source = *record.value();

  const Awaited<std::monostate> resources = AwaitResources(source);
  if (resources.pending()) return State::kAwaitingResource;
  if (resources.failed()) return Refuse(resources.failure());

  const Result<mesh::Route> route = FindRoute(source);
  if (!route) return Refuse(Failure::Local(Reason::kNoRoute, route.error().message));
  if (was_routed_ && route->kind == Kind::kPassthrough) {
    return Refuse(NoHealthyUpstream("the destination has left the mesh"));
  }
  return BeginAttempt(source, *route);
}

// An unanswered request fails the connection, because a guess could send mesh traffic in plaintext.
Awaited<std::monostate> Outbound::AwaitResources(const mesh::Workload& source) {
  constexpr Waiter::Subject kSubject = Waiter::Subject::kAddress;
  WorkerContext& worker = context();
  if (was_routed_ || !worker.link.xds_on_demand()) return std::monostate();
  const Duration limit = worker.options.connect_timeout;
  if (!demanded_.empty() && waiter().TimeIsUp(kSubject, limit)) {
    return NoHealthyUpstream("the control plane has not answered for " + demanded_.back());
  }
  std::optional<std::string> name =
      mesh::NextMissingResource(*worker.mesh, source, ends().destination, demanded_);
  if (!name || demanded_.size() == kMaxDemands) return std::monostate();
  demanded_.push_back(std::move(*name));
  if (waiter().Await(kSubject, limit, worker.link.DemandResource(demanded_.back()))) {
    return Pending();
  }
  return NoHealthyUpstream("no time to ask the control plane for " + demanded_.back());
}

Result<mesh::Route> Outbound::FindRoute(const mesh::Workload& source) const {
  WorkerContext& worker = context();
  mesh::Avoid avoid{.tried = tried_};
  if (!worker.avoided.Empty(worker.loop.now())) {
    avoid.failed_recently = [this, &worker](const mesh::EndpointKey& endpoint) {
      return worker.avoided.Contains(AsSeenBy(pod(), endpoint), worker.loop.now());
    };
  }
  return mesh::RouteOutbound(*worker.mesh, worker.options.mesh, source,
                             {ends().source.ip, ends().destination}, avoid, worker.loop.random());
}

Setup::State Outbound::BeginAttempt(const mesh::Workload& source, const mesh::Route& route) {
  WorkerContext& worker = context();
  was_routed_ = true;
  attempt_ = Attempt{worker.mesh, &source, route};
  DropServer();
  lookup_.reset();
  StartTimer();
  if (route.next_hop_hostname.empty()) return Dial();
  worker.recorder.CountOnDemandDns(source, route.next_hop_hostname);
  lookup_ = worker.dns.Resolve(route.next_hop_hostname,
                               [this](const auto& addresses) { Enter(OnResolved(addresses)); });
  return State::kResolving;
}

// The time that is left is shared among the next few endpoints and addresses that may be tried.
void Outbound::StartTimer() {
  const Instant now = context().loop.now();
  if (!deadline_) deadline_ = now + context().options.connect_timeout;
  const std::size_t endpoints = MayTryAnotherEndpoint() ? kMaxEndpointsTried - tried_.size() : 1;
  const std::size_t shares =
      std::min(endpoints + attempt_->spare_addresses.size(), kMaxEndpointsTried);
  timer().StartAt(now + ((*deadline_ - now) / static_cast<int>(shares)));
}

Setup::State Outbound::OnResolved(const Result<std::vector<IpAddress>>& addresses) {
  const mesh::Route& route = attempt_->route;
  if (!addresses) {
    return RetryOrRefuse(Failure::OfPeer(
        Reason::kUnreachable, fmt::format("no ip addresses were resolved for workload: {}: {}",
                                          route.workload->uid, addresses.error().message)));
  }
  WorkerContext& worker = context();
  std::vector<IpAddress>& spare = attempt_->spare_addresses = *addresses;
  const auto usable = [&](const IpAddress& ip) {
    return ip.family() == route.preferred_family ||
           std::ranges::count(attempt_->source->ips, ip.family(), &IpAddress::family) > 0;
  };
  if (std::ranges::any_of(spare, usable)) std::erase_if(spare, std::not_fn(usable));
  std::ranges::shuffle(spare, worker.loop.random());
  std::ranges::stable_sort(spare, {}, [&](const IpAddress& ip) {
    const mesh::EndpointKey key = AsSeenBy(pod(), AtAddress(route.endpoint, ip));
    return std::pair(!worker.avoided.Contains(key, worker.loop.now()),
                     ip.family() == route.preferred_family);
  });
  const std::size_t most = worker.options.endpoint_retry ? kMaxAddressesTried : 1;
  if (spare.size() > most) spare.erase(spare.begin(), spare.end() - static_cast<int>(most));
  return DialNextAddress();
}

Setup::State Outbound::DialNextAddress() {
  mesh::Route& route = attempt_->route;
  route.next_hop.ip = attempt_->spare_addresses.back();
  attempt_->spare_addresses.pop_back();
  DropServer();
  StartTimer();
  if (route.next_hop.ip.IsLoopback() && context().options.mesh.IsProxyPort(route.next_hop.port)) {
    return Refuse(LoopFailure());
  }
  return Dial();
}

Setup::State Outbound::Dial() {
  const mesh::Route& route = attempt_->route;
  if (IsTunnelled(route)) return DialTunnel();
  if (!ip_options_) ip_options_ = pod().sockets().ReadIpOptions(*client().SpliceEnd());
  PodSockets::Dialled socket = pod().sockets().Dial(route.next_hop, DescribeClient(), *ip_options_);
  if (!socket) return RetryOrRefuse(socket.error());
  (*socket)->MonitorWith(context().stall_monitor);
  return AwaitServer(std::move(*socket));
}

Setup::State Outbound::DialTunnel() {
  const mesh::Route& route = attempt_->route;
  attempt_->authority = route.Authority(route.next_hop.ip);
  // A pod whose certificate has expired starts nothing new, even on a pooled tunnel.
  const Awaited<CredentialsPtr> credentials = AwaitCredentials(pod(), *attempt_->source, waiter());
  if (credentials.failed()) return Refuse(credentials.failure());
  if (credentials.pending()) {
    timer().Cancel();
    if (tried_.empty()) deadline_.reset();
    return State::kAwaitingCertificate;
  }
  hbone::Pool& pool = pod().pool();
  const hbone::PoolKey key = MakeKey(route.identities);
  hbone::Request request = MakeRequest();
  io::Handle<hbone::Stream> stream = pool.TryOpen(key, request);
  if (!stream) {
    PodSockets::Dialled socket = pod().sockets().DialTunnel(route.next_hop, DescribeClient());
    if (!socket) return RetryOrRefuse(socket.error());
    stream = pool.Dial(key, std::move(request), std::move(*socket), credentials.value());
    pool.PeerName(key) = route.workload->uid;
  }
  if (MayBeEnvoy(route)) stream->WidenWindow();
  if (route.kind == Kind::kDoubleHbone) {
    hbone::Request inner = MakeRequest();
    inner.forwarded_network = context().options.mesh.network;
    stream = pool.Nest(MakeKey(route.inner_identities), std::move(inner), std::move(stream),
                       credentials.value());
    if (route.via_waypoint()) stream->WidenWindow();
  }
  stream_ = stream.get();
  return AwaitServer(std::move(stream));
}

PodSockets::Client Outbound::DescribeClient() const {
  return {.source = ends().source,
          .addressed = ends().destination,
          .source_is_listed = std::ranges::count(attempt_->source->ips, ends().source.ip) > 0};
}

hbone::Request Outbound::MakeRequest() const {
  const mesh::Service* service = attempt_->route.service;
  return {.authority = attempt_->authority,
          .baggage = telemetry::FormatBaggage(*attempt_->source),
          .forwarded = hbone::FormatForwarded(
              ends().source, service != nullptr ? service->hostname.view() : std::string_view()),
          .traceparent = hbone::NewTraceparent(context().loop.random())};
}

hbone::PoolKey Outbound::MakeKey(const mesh::AcceptedIdentities& identities) const {
  return {.next_hop = attempt_->route.next_hop,
          .next_hop_instance = attempt_->route.endpoint.host,
          .source_ip = ends().source.ip,
          .source_identity = *attempt_->source->identity(),
          .accepted_identities = identities.ToVector()};
}

Setup::State Outbound::OnServerOpened() {
  const mesh::Route& route = attempt_->route;
  telemetry::ConnectionInfo info = *Info();
  Protocol protocol = route.kind == Kind::kHbone ? Protocol::kHbone : Protocol::kTcp;
  telemetry::Baggage baggage;
  if (route.kind == Kind::kDoubleHbone) {
    // The gateway chose the backend, so only the backend can say who it is.
    protocol = Protocol::kDoubleHbone;
    baggage = telemetry::ParseBaggage(stream_->opening().response.baggage);
    info.destination.baggage = &baggage;
    info.destination.identity = stream_->opening().peer.get();
  }
  protocol_.Accept(client());
  return Establish(
      info, {.addressed = ends().destination, .actual = route.next_hop, .protocol = protocol});
}

Setup::State Outbound::OnServerFailed(const Failure& failure) {
  DropServer();
  if (failure.retry == Retry::kOtherTunnel && replays_++ < kMaxReplays) return DialTunnel();
  return RetryOrRefuse(IsTunnelled(attempt_->route) ? failure : failure.Prefixed("io error"));
}

Setup::State Outbound::OnTimeout() {
  const Failure failure = state() == State::kDialling
                              ? server().DescribeTimeout()
                              : Failure::OfPeer(Reason::kTimeout, "io error: connection timed out");
  if (context().loop.now() >= *deadline_) return RetryOrRefuse(failure);
  // If there is no other endpoint to turn to, this one gets the rest of the time.
  timer().StartAt(*deadline_);
  return TryAnother(failure).value_or(state());
}

void Outbound::TellClient(const Failure& failure) {
  protocol_.Refuse(client(), failure, context().options);
}

Setup::State Outbound::RetryOrRefuse(const Failure& failure) {
  const std::optional<State> next = TryAnother(failure);
  return next ? *next : Refuse(failure);
}

std::optional<Setup::State> Outbound::TryAnother(const Failure& failure) {
  if (failure.retry == Retry::kNever) return std::nullopt;
  const std::optional<State> next = TryAnotherAddress(failure);
  return next ? next : TryAnotherEndpoint(failure);
}

std::optional<Setup::State> Outbound::TryAnotherAddress(const Failure& failure) {
  WorkerContext& worker = context();
  if (attempt_->spare_addresses.empty() || worker.loop.now() >= *deadline_) return std::nullopt;
  const mesh::Route& failed = attempt_->route;
  AvoidIfAtFault(AtAddress(failed.endpoint, failed.next_hop.ip), failure);
  log::Info(log::kProxy, "address {} of {} failed, trying another: {}", failed.next_hop,
            failed.next_hop_hostname, failure.message);
  worker.metrics.EndpointRetried(failure.reason);
  return DialNextAddress();
}

std::optional<Setup::State> Outbound::TryAnotherEndpoint(const Failure& failure) {
  WorkerContext& worker = context();
  const mesh::Route& failed = attempt_->route;
  if (!worker.options.endpoint_retry || !failed.retryable) return std::nullopt;
  AvoidIfAtFault(failed.endpoint, failure);
  const mesh::Workload* source = pod().FindRecord();
  if (!MayTryAnotherEndpoint() || source == nullptr || worker.loop.now() >= *deadline_) {
    return std::nullopt;
  }
  tried_.push_back(failed.endpoint);
  const Result<mesh::Route> route = FindRoute(*source);
  // A service that has gone meanwhile must not turn into a passthrough.
  if (!route || route->kind == Kind::kPassthrough) {
    tried_.pop_back();
    return std::nullopt;
  }
  log::Info(log::kProxy, "endpoint {} of {} failed, trying another: {}", failed.next_hop,
            ends().destination, failure.message);
  worker.metrics.EndpointRetried(failure.reason);
  return BeginAttempt(*source, *route);
}

bool Outbound::MayTryAnotherEndpoint() const {
  return context().options.endpoint_retry && attempt_->route.retryable &&
         tried_.size() + 1 < kMaxEndpointsTried;
}

// Beyond an ordinary endpoint lies its own application. Beyond an intermediary lies another pod.
void Outbound::AvoidIfAtFault(const mesh::EndpointKey& endpoint, const Failure& failure) const {
  const bool at_fault = failure.side == Side::kPeer ||
                        (failure.side == Side::kBeyond && !HasIntermediary(attempt_->route));
  if (at_fault) context().link.OnEndpointFailed(AsSeenBy(pod(), endpoint));
}

std::optional<telemetry::ConnectionInfo> Outbound::Info() const {
  if (!attempt_) return std::nullopt;
  const mesh::Route& route = attempt_->route;
  return telemetry::ConnectionInfo{
      .direction = Direction::kOutbound,
      .source = {.address = ends().source,
                 .workload = attempt_->source,
                 .identity = attempt_->source->identity()},
      .destination = {.address = route.next_hop,
                      .workload = route.kind == Kind::kDoubleHbone ? nullptr : route.workload},
      .hbone_authority = attempt_->authority,
      .service = route.service,
      .mutual_tls = IsTunnelled(route)};
}

}  // namespace culvert::proxy
