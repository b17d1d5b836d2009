#include "hbone/pool.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace culvert::hbone {

class Pool::Entry final : public Tunnel::Owner {
 public:
  Entry(Pool& pool, Groups::iterator group, io::Handle<io::Channel> transport,
        Tunnel::Carrier carrier, Credentials credentials)
      : pool_(pool),
        group_(group),
        tunnel_(pool.context_, *this, std::move(transport), carrier, std::move(credentials),
                tls::ClientRole{group->first.accepted_identities}),
        idle_timer_(pool.context_.loop, [this] { RetireIfIdle(); }) {
    idle_timer_.Start(pool.context_.settings.pool_idle_timeout);
    pool_.observer_.OnTunnelDialled();
  }
  ~Entry() override { pool_.observer_.OnTunnelGone(peer_, failure_); }

  void SetPlace(std::list<Entry>::iterator place) { place_ = place; }
  [[nodiscard]] Tunnel& tunnel() { return tunnel_; }

  io::Handle<Stream> Open(Request request) {
    last_used_ = pool_.context_.loop.now();
    return tunnel_.Open(std::move(request));
  }

 private:
  Account& account() override { return pool_.observer_.account(); }

  void OnClosed(const std::optional<Error>& failure) override {
    failure_ = failure;
    Groups& groups = pool_.groups_;
    const Groups::iterator group = group_;
    group->second.entries.erase(place_);
    if (group->second.entries.empty()) groups.erase(group);
  }

  void RetireIfIdle() {
    const Duration left =
        pool_.context_.settings.pool_idle_timeout - (pool_.context_.loop.now() - last_used_);
    if (left > Duration::zero()) return idle_timer_.Start(left);
    tunnel_.Retire();
  }

  Pool& pool_;
  Groups::iterator group_;
  std::list<Entry>::iterator place_;
  SocketAddress peer_ = group_->first.next_hop;
  Tunnel tunnel_;
  io::Timer idle_timer_;
  Instant last_used_;
  std::optional<Error> failure_;
};

Pool::Pool(Context& context, Observer& observer) : context_(context), observer_(observer) {}

Pool::~Pool() = default;

io::Handle<Stream> Pool::TryOpen(const PoolKey& key, Request& request) {
  const auto found = groups_.find(key);
  if (found == groups_.end()) return nullptr;
  Group& group = found->second;
  for (Entry& entry : group.entries) {
    const Session& session = entry.tunnel().session();
    if (const std::optional<std::uint32_t> limit = session.peer_stream_limit()) {
      group.peer_stream_limit = std::max(*limit, 1U);
    }
    if (session.HasRoom(group.peer_stream_limit)) return entry.Open(std::move(request));
  }
  return nullptr;
}

io::Handle<Stream> Pool::Dial(const PoolKey& key, Request request, io::Handle<io::Channel> socket,
                              Credentials credentials) {
  Entry& entry = Add(key, std::move(socket), Tunnel::Carrier::kSocket, std::move(credentials));
  if (retired_) entry.tunnel().Retire();
  return entry.Open(std::move(request));
}

io::Handle<Stream> Pool::Nest(const PoolKey& key, Request request, io::Handle<Stream> outer,
                              Credentials credentials) {
  Entry& entry = Add(key, std::move(outer), Tunnel::Carrier::kStream, std::move(credentials));
  entry.tunnel().Retire();
  return entry.Open(std::move(request));
}

void Pool::RetireAll() {
  retired_ = true;
  ForEachTunnel([](const PoolKey& /*key*/, Tunnel& tunnel) { tunnel.Retire(); });
}

void Pool::ForEachTunnel(const std::function<void(const PoolKey&, Tunnel&)>& visit) {
  for (auto& [key, group] : groups_) {
    for (Entry& entry : group.entries) visit(key, entry.tunnel());
  }
}

Pool::Entry& Pool::Add(const PoolKey& key, io::Handle<io::Channel> transport,
                       Tunnel::Carrier carrier, Credentials credentials) {
  const Groups::iterator group = groups_.try_emplace(key).first;
  std::list<Entry>& entries = group->second.entries;
  Entry& entry =
      entries.emplace_back(*this, group, std::move(transport), carrier, std::move(credentials));
  entry.SetPlace(std::prev(entries.end()));
  return entry;
}

}  // namespace culvert::hbone
