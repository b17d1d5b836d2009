#include "dns/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/text.h"
#include "dns/metrics.h"
#include "dns/names.h"
#include "dns/upstream_probe.h"

namespace culvert::dns {

Request::Request(Context& context, Origin& origin, Message wire, Arrival arrival, Callback callback)
    : context_(context),
      origin_(origin),
      arrival_(std::move(arrival)),
      callback_(std::move(callback)),
      query_(ParseQuery(std::move(wire), arrival_.transport)),
      waiting_timer_(context.loop, [this] { FailWithoutWorkload(); }) {
  context.loop.Defer(*this);
}

void Request::RunTask() {
  if (!query_) return std::exchange(callback_, nullptr)(std::move(query_.error()));
  if (std::ranges::count(context_.options.own_servers, query_->name) > 0) {
    Count(nullptr);
    return StartForward();
  }
  if (context_.options.dedicated && IsProbe(*query_)) {
    const auto stubs_server = arrival_.find_resolver ? arrival_.find_resolver() : std::nullopt;
    const Answer answer = stubs_server ? ProbeAnswer(stubs_server->ip) : Answer{Rcode::kNxDomain};
    return Complete(Reply(answer), "probe", 0);
  }
  const inpod::Pod& pod = *origin_.pod;
  const mesh::Workload* client =
      context_.mesh->FindLocalWorkload(pod.name(), pod.ns(), pod.service_account());
  if (client == nullptr) return AwaitWorkload();
  Count(client);
  Resolve(*client);
}

// Without the record, a name of the mesh cannot be told from an outside one.
void Request::AwaitWorkload() {
  if (waiting_slot_) return;
  waiting_slot_ = TakeQuerySlot(origin_, /*sockets=*/0, query_->wire.size());
  if (!waiting_slot_) return FailWithoutWorkload();
  context_.awaiting_mesh.push_back(*this);
  waiting_timer_.StartAt(
      std::min(deadline(), context_.loop.now() + context_.options.workload_wait));
}

void Request::FailWithoutWorkload() {
  Count(nullptr);
  Complete(Reply({.rcode = Rcode::kServFail}), "unknown source", 0);
}

// Counts the request, and ends any wait for the pod's record.
void Request::Count(const mesh::Workload* client) {
  io::ListHook<Request>::unlink();
  io::Task::unlink();
  waiting_timer_.Cancel();
  waiting_slot_.reset();
  const std::string type = ToLower(TypeName(query_->type));
  const std::array<std::string_view, 4> labels = {
      type, arrival_.transport == Transport::kTcp ? "tcp" : "udp",
      client != nullptr ? client->canonical_name.view() : "",
      client != nullptr ? client->canonical_revision.view() : ""};
  counters_ = context_.counters.Open(labels);
  counters_[Metrics::kRequests].Add();
}

void Request::Resolve(const mesh::Workload& client) {
  const Options& options = context_.options;
  const std::vector<std::string> search_domains =
      options.dedicated ? context_.files.resolv_conf().search_domains
                        : ClusterSearchDomains(client.ns, options.cluster_domain);
  from_mesh_ = AnswerFromMesh({*context_.mesh, client, options, search_domains}, *query_);
  if (!from_mesh_ || from_mesh_->is_fallback) return StartForward();
  if (from_mesh_->possible_collisions.empty()) return ReplyFromMesh(std::move(from_mesh_->answer));
  collision_check_.emplace(origin_, from_mesh_->possible_collisions, options.cluster_domain,
                           RouteTo(AddressedResolver()), deadline(),
                           [this](Collision collision) { OnCollisionChecked(collision); });
}

void Request::OnCollisionChecked(Collision collision) {
  if (from_mesh_ && (collision == Collision::kNone ||
                     (collision == Collision::kUnknown && from_mesh_->survives_failure))) {
    return ReplyFromMesh(std::move(from_mesh_->answer));
  }
  from_mesh_.reset();
  StartForward();
}

void Request::ReplyFromMesh(Answer answer) {
  std::ranges::shuffle(answer.addresses, context_.loop.random());
  const bool empty = answer.addresses.empty() && answer.target.empty();
  Complete(Reply(answer), empty ? "no records" : "success", answer.addresses.size());
}

const std::optional<Nameserver>& Request::AddressedResolver() {
  if (context_.options.pod_resolver && arrival_.find_resolver) {
    const std::optional<SocketAddress> address = std::exchange(arrival_.find_resolver, nullptr)();
    if (address) addressed_resolver_ = context_.files.resolv_conf().ServerAt(*address);
    if (address && arrival_.interface != 0 && IsLinkLocalV6(address->ip)) {
      addressed_resolver_->interface = std::to_string(arrival_.interface);
    }
  }
  return addressed_resolver_;
}

Route Request::RouteTo(const std::optional<Nameserver>& addressed) const {
  if (addressed) return Route::Addressed(*addressed, arrival_.transport);
  Route route = Route::Configured(context_.files.resolv_conf(), context_.options.server_port);
  // An update must not be applied twice, and a signed response cannot be cut to fit a datagram.
  return query_->verbatim ? Route::Addressed(route.servers.front(), arrival_.transport) : route;
}

void Request::StartForward() {
  counters_[Metrics::kForwards].Add();
  forwarded_at_ = context_.loop.now();
  const std::optional<Nameserver>& addressed = AddressedResolver();
  if (!addressed && !query_->verbatim) {
    if (const auto known = context_.files.hosts().Find(*query_)) return OnForwarded(Reply(*known));
  }
  Route route = RouteTo(addressed);
  if (query_->is_transfer() && arrival_.transfer != nullptr) {
    const Result<> sent = arrival_.transfer->Send(route.servers.front(), *query_);
    return sent ? Complete({}, "forwarded", 0) : OnForwarded(std::unexpected(sent.error()));
  }
  forward_.emplace(origin_, *query_, std::move(route), deadline(),
                   [this](Result<Message> response) { OnForwarded(std::move(response)); });
}

void Request::OnForwarded(Result<Message> response) {
  Metrics::kForwardTime.Observe(counters_, context_.loop.now() - forwarded_at_);
  const std::optional<Header> header = response ? ReadHeader(*response) : std::nullopt;
  const bool failed = !header || !header->conclusive();
  if (failed) counters_[Metrics::kFailures].Add();
  if (from_mesh_ && (failed ? from_mesh_->survives_failure : DeniesName(*header))) {
    return ReplyFromMesh(std::move(from_mesh_->answer));
  }
  if (!response) {
    return Complete(Reply({.rcode = Rcode::kServFail}),
                    fmt::format("forwarding failed ({})", response.error().message), 0);
  }
  Truncate(*response, query_->ReplyLimit(arrival_.transport));
  Complete(std::move(*response), "forwarded", header.value_or(Header()).answers);
}

Message Request::Reply(const Answer& answer) const {
  return MakeReply(*query_, answer, query_->ReplyLimit(arrival_.transport));
}

void Request::Complete(Message reply, std::string_view result, std::size_t endpoints) {
  if (log::Enabled(log::Level::kDebug, log::kDns)) {
    const std::string type = TypeName(query_->type);
    const std::string domain = query_->name + '.';
    const std::array<log::Field, 6> fields = {{{"src.workload", origin_.pod->name()},
                                               {"src.namespace", origin_.pod->ns()},
                                               {"query", type},
                                               {"domain", domain},
                                               {"result", result},
                                               {"endpoints", endpoints}}};
    log::Write(log::Level::kDebug, log::kDns, "", fields);
  }
  std::exchange(callback_, nullptr)(std::move(reply));
}

void Requests::Add(Message wire, Arrival arrival, Request::Callback callback) {
  const auto place = requests_.emplace(requests_.end());
  place->emplace(context_, origin_, std::move(wire), std::move(arrival),
                 [this, place, callback = std::move(callback)](Message reply) mutable {
                   requests_.erase(place);
                   callback(std::move(reply));
                 });
}

}  // namespace culvert::dns
