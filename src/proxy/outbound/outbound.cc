#include "proxy/outbound/outbound.h"

#include <algorithm>
#include <cerrno>
#include <functional>
#include <utility>

#include "inpod/sockets.h"
#include "mesh/on_demand.h"
#include "telemetry/baggage.h"

namespace culvert::proxy {
namespace {

constexpr std::size_t kMaxEndpointsTried = 3;
// Of one hostname. One that refuses costs only a round trip, so there is time for many.
constexpr std::size_t kMaxAddressesTried = 16;
// Of a CONNECT that a tunnel did not act on. Each goes to another tunnel, so a few are plenty.
constexpr std::size_t kMaxReplays = 8;
// A target, its waypoints and their gateways.
constexpr std::size_t kMaxDemands = 16;

using Kind = mesh::Route::Kind;

bool IsTunnelled(const mesh::Route& route) {
  return route.kind == Kind::kHbone || route.kind == Kind::kDoubleHbone;
}

// A waypoint, a gateway or a sidecar.
bool MayBeEnvoy(const mesh::Route& route) {
  return route.via_waypoint() || route.kind == Kind::kDoubleHbone || route.workload->native_tunnel;
}

// A denial is an answer, and a lack of our own is no fault of the endpoint's.
bool BlamesEndpoint(const Error& error) {
  return error.code != EPERM && error.code != EMFILE && error.code != ENFILE &&
         error.code != ENOMEM && error.code != ENOBUFS;
}

// Behind a waypoint or a gateway, most failures are somebody else's. Only a failed dial is its own.
bool WorthAvoiding(const mesh::Route& route, const Error& error) {
  if (!route.via_waypoint() && route.kind != Kind::kDoubleHbone) return true;
  return error.code == ECONNREFUSED || error.code == ETIMEDOUT || error.code == EHOSTUNREACH ||
         error.code == ENETUNREACH;
}

// Each pod has its own view: what a NetworkPolicy keeps from one may serve another well.
mesh::EndpointKey AsSeenBy(const ServedPod& pod, mesh::EndpointKey endpoint) {
  endpoint.host ^= std::hash<std::string>()(pod.pod()->uid());
  return endpoint;
}

mesh::EndpointKey AtAddress(mesh::EndpointKey endpoint, const IpAddress& ip) {
  endpoint.host ^= std::hash<IpAddress>()(ip);
  return endpoint;
}

}  // namespace

void AcceptOutbound(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  const Result<SocketAddress> target = inpod::OriginalDestination(socket.get(), peer.ip.family());
  if (!target) {
    return telemetry::LogConnectionFailed(Direction::kOutbound, peer, {}, target.error().message);
  }
  const bool loops = pod.context().options.mesh.IsProxyPort(target->port) &&
                     inpod::LocalAddress(socket.get()) == *target;
  io::Handle<io::Socket> client = io::Socket::Adopt(pod.context().loop, std::move(socket));
  client->MarkPodLocal();
  if (!pod.Admit(kSetupCost, Direction::kOutbound, peer)) return;
  auto* outbound = new Outbound(pod, std::move(client), peer, *target);
  if (loops) return outbound->RefuseLoop();
  outbound->Begin();
}

Outbound::Outbound(ServedPod& pod, io::Handle<io::Channel> client, const SocketAddress& source,
                   const SocketAddress& target)
    : Setup(pod, {Direction::kOutbound, source, target}, std::move(client), /*holds_socket=*/true) {
}

void Outbound::RefuseLoop() { Refuse(Reason::kNoRoute, {std::string(mesh::kRecursiveCall)}); }

void Outbound::Resume() {
  attempt_.reset();
  const Result<const mesh::Workload*> source = AwaitRecord();
  if (!source) return Refuse(Reason::kNoWorkload, source.error());
  if (*source == nullptr) return;
  const Result<bool> known = was_routed_ ? true : AwaitResources(**source);
  if (!known) return Refuse(Reason::kNoRoute, known.error());
  if (!*known) return;
  const Result<mesh::Route> route = Route(**source);
  if (!route) return Refuse(Reason::kNoRoute, route.error());
  if (was_routed_ && route->kind == Kind::kPassthrough) {
    return Refuse(Reason::kNoRoute, {"no healthy upstream: the destination has left the mesh"});
  }
  Start(**source, *route);
}

// An unanswered question fails the connection: to guess would send mesh traffic in plaintext.
Result<bool> Outbound::AwaitResources(const mesh::Workload& source) {
  WorkerContext& worker = context();
  if (!worker.link.xds_on_demand()) return true;
  if (!demanded_.empty() && TimeIsUp(Subject::kAddress, worker.options.connect_timeout)) {
    return Fail("no healthy upstream: the control plane has not answered for {}", demanded_.back());
  }
  std::optional<std::string> name =
      mesh::NextMissingResource(*worker.mesh, source, ends().destination, demanded_);
  if (!name || demanded_.size() == kMaxDemands) return true;
  demanded_.push_back(std::move(*name));
  if (Await(Subject::kAddress, worker.options.connect_timeout,
            worker.link.DemandResource(demanded_.back()))) {
    return false;
  }
  return Fail("no healthy upstream: no time to ask the control plane for {}", demanded_.back());
}

Result<mesh::Route> Outbound::Route(const mesh::Workload& source) const {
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

void Outbound::Start(const mesh::Workload& source, const mesh::Route& route) {
  WorkerContext& worker = context();
  was_routed_ = true;
  attempt_ = Attempt{worker.mesh, &source, route};
  stream_ = nullptr;
  Dialling(nullptr);
  lookup_.reset();
  StartTimer();
  if (route.next_hop_hostname.empty()) return Dial();
  worker.recorder.CountOnDemandDns(source, route.next_hop_hostname);
  lookup_ = worker.dns.Resolve(route.next_hop_hostname,
                               [this](const auto& addresses) { OnResolved(addresses); });
}

// The time that is left is shared among the next few endpoints and addresses that may be tried.
void Outbound::StartTimer() {
  const Instant now = context().loop.now();
  if (!deadline_) deadline_ = now + context().options.connect_timeout;
  const std::size_t endpoints = MayRetry() ? kMaxEndpointsTried - tried_.size() : 1;
  const std::size_t shares =
      std::min(endpoints + attempt_->spare_addresses.size(), kMaxEndpointsTried);
  timer().StartAt(now + ((*deadline_ - now) / static_cast<int>(shares)));
}

void Outbound::OnResolved(const Result<std::vector<IpAddress>>& addresses) {
  const mesh::Route& route = attempt_->route;
  if (!addresses) {
    return FailAttempt({fmt::format("no ip addresses were resolved for workload: {}: {}",
                                    route.workload->uid, addresses.error().message)});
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
  DialNextAddress();
}

void Outbound::DialNextAddress() {
  mesh::Route& route = attempt_->route;
  route.next_hop.ip = attempt_->spare_addresses.back();
  attempt_->spare_addresses.pop_back();
  stream_ = nullptr;
  Dialling(nullptr);
  StartTimer();
  if (route.next_hop.ip.IsLoopback() && context().options.mesh.IsProxyPort(route.next_hop.port)) {
    return RefuseLoop();
  }
  Dial();
}

void Outbound::Dial() {
  const mesh::Route& route = attempt_->route;
  if (IsTunnelled(route)) return DialTunnel();
  Result<io::Handle<io::Socket>> socket = pod().Dial(route.next_hop);
  if (!socket) return FailAttempt(socket.error());
  (*socket)->MonitorWith(context().stall_monitor);
  Dialling(std::move(*socket));
}

void Outbound::DialTunnel() {
  const mesh::Route& route = attempt_->route;
  attempt_->authority = route.Authority(route.next_hop.ip);
  // Asked for even if a tunnel is at hand: a pod whose certificate has lapsed starts nothing new.
  const Result<CredentialsPtr> credentials = AwaitCredentials(*attempt_->source);
  if (!credentials) return Refuse(Reason::kNoCertificate, credentials.error());
  if (!*credentials) {
    timer().Cancel();
    if (tried_.empty()) deadline_.reset();
    return;
  }
  hbone::Pool& pool = pod().pool();
  const hbone::PoolKey key = MakeKey(route.identities);
  hbone::Request request = MakeRequest();
  io::Handle<hbone::Stream> stream = pool.TryOpen(key, request);
  if (!stream) {
    Result<io::Handle<io::Socket>> socket = pod().Dial(route.next_hop);
    if (!socket) return FailAttempt(socket.error());
    inpod::ConfigureTunnel((*socket)->fd());
    stream = pool.Dial(key, std::move(request), std::move(*socket), *credentials);
  }
  if (MayBeEnvoy(route)) stream->WidenWindow();
  if (route.kind == Kind::kDoubleHbone) {
    hbone::Request inner = MakeRequest();
    inner.forwarded_network = context().options.mesh.network;
    stream = pool.Nest(MakeKey(route.inner_identities), std::move(inner), std::move(stream),
                       *credentials);
    if (route.via_waypoint()) stream->WidenWindow();
  }
  stream_ = stream.get();
  Dialling(std::move(stream));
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

void Outbound::OnServerOpened() {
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
  GreetClient();
  Establish(info,
            {.addressed = ends().destination, .actual = route.next_hop, .protocol = protocol});
}

void Outbound::OnServerFailed(const Error& error) {
  const bool tunnelled = std::exchange(stream_, nullptr) != nullptr;
  Dialling(nullptr);
  if (tunnelled && error.code == EAGAIN && replays_++ < kMaxReplays) return DialTunnel();
  if (tunnelled) return FailAttempt(error);
  // From a tunnel, these codes would mean something else.
  const bool misleads = error.code == EPERM || error.code == EACCES || error.code == ETIMEDOUT;
  FailAttempt({fmt::format("io error: {}", error.message), misleads ? EHOSTUNREACH : error.code});
}

void Outbound::OnTimeout() {
  const Error error = stream_ != nullptr ? stream_->DescribeTimeout()
                                         : Error{"io error: connection timed out", ETIME};
  if (context().loop.now() >= *deadline_) return FailAttempt(error);
  // With no other endpoint to turn to, this one gets the rest of the time.
  timer().StartAt(*deadline_);
  std::ignore = TryAnother(error);
}

bool Outbound::MayRetry() const {
  return context().options.endpoint_retry && attempt_->route.retryable &&
         tried_.size() + 1 < kMaxEndpointsTried;
}

bool Outbound::TryAnother(const Error& error) {
  return BlamesEndpoint(error) && (TryAnotherAddress(error) || TryAnotherEndpoint(error));
}

bool Outbound::TryAnotherAddress(const Error& error) {
  WorkerContext& worker = context();
  if (attempt_->spare_addresses.empty() || worker.loop.now() >= *deadline_) return false;
  const mesh::Route& failed = attempt_->route;
  if (WorthAvoiding(failed, error)) {
    worker.link.OnEndpointFailed(AsSeenBy(pod(), AtAddress(failed.endpoint, failed.next_hop.ip)));
  }
  log::Info(log::kProxy, "address {} of {} failed, trying another: {}", failed.next_hop,
            failed.next_hop_hostname, error.message);
  worker.metrics.EndpointRetried(ReasonOf(error));
  DialNextAddress();
  return true;
}

bool Outbound::TryAnotherEndpoint(const Error& error) {
  WorkerContext& worker = context();
  const mesh::Route& failed = attempt_->route;
  if (!worker.options.endpoint_retry || !failed.retryable) return false;
  if (WorthAvoiding(failed, error)) {
    worker.link.OnEndpointFailed(AsSeenBy(pod(), failed.endpoint));
  }
  const mesh::Workload* source = pod().FindRecord();
  if (!MayRetry() || source == nullptr || worker.loop.now() >= *deadline_) return false;
  tried_.push_back(failed.endpoint);
  const Result<mesh::Route> route = Route(*source);
  // A service that has gone meanwhile must not turn into a passthrough.
  if (!route || route->kind == Kind::kPassthrough) {
    tried_.pop_back();
    return false;
  }
  log::Info(log::kProxy, "endpoint {} of {} failed, trying another: {}", failed.next_hop,
            ends().destination, error.message);
  worker.metrics.EndpointRetried(ReasonOf(error));
  Start(*source, *route);
  return true;
}

void Outbound::FailAttempt(const Error& error) {
  if (!TryAnother(error)) Refuse(ReasonOf(error), error);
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
