#include "dns/service.h"

#include <list>
#include <optional>
#include <utility>

#include "base/text.h"
#include "dns/conntrack.h"
#include "dns/host_resolver.h"
#include "dns/pending_lookup.h"
#include "dns/request.h"
#include "dns/tcp_server.h"
#include "dns/udp_server.h"

namespace culvert::dns {
namespace {

// A pod's cache holds about 300 ordinary responses.
constexpr std::size_t kPodCacheBytes = 128 * kKiB;

class PodLookup final : public PendingLookup, public io::ListHook<PodLookup> {
 public:
  PodLookup(Context& context, Origin& origin, Result<Query> query, Callback callback)
      : PendingLookup(context.loop, std::move(callback)), query_(std::move(query)) {
    if (!query_) {
      Complete(std::unexpected(query_.error()));
      return;
    }
    request_.emplace(context, origin, query_->wire, Arrival{.began = context.loop.now()},
                     [this](const Message& reply) { End(ReadAddresses(*query_, reply)); });
  }

  // Releases the pod. Only the first call counts.
  void End(Result<std::vector<IpAddress>> result) {
    if (!request_) return;
    request_.reset();
    Complete(std::move(result));
  }

 private:
  Result<Query> query_;
  std::optional<Request> request_;
};

class ListeningPodServer final : public PodServer {
 public:
  ListeningPodServer(Context& context, inpod::PodPtr pod, std::vector<UniqueFd> udp,
                     std::vector<UniqueFd> tcp, Account& account)
      : context_(context),
        origin_{context.loop, std::move(pod), {context.loop, kPodCacheBytes}, account},
        conntrack_(*origin_.pod),
        tcp_(context, origin_, std::move(tcp)) {
    for (UniqueFd& fd : udp) udp_.emplace_back(context, origin_, conntrack_, std::move(fd));
  }

  ~ListeningPodServer() override {
    for (PodLookup& lookup : lookups_) lookup.End(Fail("the pod's DNS proxy has stopped"));
  }

  void StopListening() override {
    tcp_.StopListening();
    for (UdpServer& server : udp_) server.StopListening();
  }

  std::unique_ptr<Lookup> Resolve(std::string_view name, Family family,
                                  Lookup::Callback callback) override {
    auto lookup = std::make_unique<PodLookup>(
        context_, origin_, MakeQuery(name, family, context_.files.resolv_conf().edns),
        std::move(callback));
    lookups_.push_back(*lookup);
    return lookup;
  }

 private:
  Context& context_;
  Origin origin_;
  Conntrack conntrack_;
  TcpServer tcp_;
  std::list<UdpServer> udp_;
  io::List<PodLookup> lookups_;
};

Options WithCanonicalDomain(Options options) {
  options.cluster_domain = CanonicalHostname(options.cluster_domain);
  // Istio's chart does not set the domain, and the cluster's names are guarded only under it.
  if (!options.dedicated && options.cluster_domain == Options().cluster_domain) {
    options.cluster_domain =
        SystemFiles(options).resolv_conf().ClusterDomain().value_or(options.cluster_domain);
  }
  return options;
}

}  // namespace

struct Service::State {
  State(io::Loop& loop, const Options& options, Metrics& metrics)
      : context{loop, WithCanonicalDomain(options), SystemFiles(options),
                telemetry::CounterTable::Shard(metrics.table()),
                std::make_shared<const mesh::Snapshot>()},
        hosts(loop, context.options, context.files) {}

  Context context;
  HostResolver hosts;
};

Service::Service(io::Loop& loop, const Options& options, Metrics& metrics)
    : state_(std::make_unique<State>(loop, options, metrics)) {}

Service::~Service() = default;

void Service::SetMesh(std::shared_ptr<const mesh::Snapshot> mesh) {
  Context& context = state_->context;
  context.mesh = std::move(mesh);
  for (Request& request : context.awaiting_mesh) context.loop.Defer(request);
}

std::unique_ptr<PodServer> Service::Serve(inpod::PodPtr pod, std::vector<UniqueFd> udp,
                                          std::vector<UniqueFd> tcp, Account& account) {
  return std::make_unique<ListeningPodServer>(state_->context, std::move(pod), std::move(udp),
                                              std::move(tcp), account);
}

std::unique_ptr<Lookup> Service::Resolve(std::string_view hostname, Lookup::Callback callback) {
  return state_->hosts.Resolve(hostname, std::move(callback));
}

}  // namespace culvert::dns
