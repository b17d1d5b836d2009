#include "hbone/pool.h"

#include <algorithm>
#include <utility>

namespace culvert::hbone {

class Pool::Entry final : public Tunnel::Owner {
 public:
  Entry(Pool& pool, Groups::iterator group)
      : pool_(pool), group_(group), idle_timer_(pool.context_.loop, [this] { RetireIfIdle(); }) {
    pool_.observer_.OnTunnelDialled();
  }
  ~Entry() override {
    Settle();
    pool_.observer_.OnTunnelGone(peer_, failure_);
  }

  void SetPlace(std::list<Entry>::iterator place) { place_ = place; }
  void SetTunnel(std::unique_ptr<Tunnel> tunnel) {
    tunnel_ = std::move(tunnel);
    idle_timer_.Start(TimeLeft());
  }
  [[nodiscard]] Tunnel& tunnel() const { return *tunnel_; }
  void Settle() {
    if (!std::exchange(settled_, true)) pool_.observer_.OnTunnelSettled();
  }

 private:
  void OnReady() override { Settle(); }
  Account& account() override { return pool_.observer_.account(); }

  void OnRetiring(Retirement cause) override {
    pool_.observer_.OnTunnelRetiring(peer_, *tunnel_, cause);
  }

  void OnExport(proxy::ConnectionGroup& group, io::ChannelState transport,
                TunnelState state) override {
    pool_.observer_.OnTunnelExport(group, group_->first, std::move(transport), std::move(state));
  }

  void OnClosed(const std::optional<Failure>& failure) override {
    failure_ = failure;
    Groups& groups = pool_.groups_;
    const Groups::iterator group = group_;
    group->second.entries.erase(place_);
    if (group->second.entries.empty()) groups.erase(group);
  }

  [[nodiscard]] Duration TimeLeft() const {
    return pool_.context_.settings.pool_idle_timeout - tunnel_->idle_time();
  }

  void RetireIfIdle() {
    if (TimeLeft() > Duration::zero()) return idle_timer_.Start(TimeLeft());
    tunnel_->Retire();
  }

  Pool& pool_;
  Groups::iterator group_;
  std::list<Entry>::iterator place_;
  SocketAddress peer_ = group_->first.next_hop;
  std::unique_ptr<Tunnel> tunnel_;
  io::Timer idle_timer_;
  std::optional<Failure> failure_;
  bool settled_ = false;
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
    Tunnel& tunnel = entry.tunnel();
    if (!session.HasRoom(group.peer_stream_limit) || !tunnel.has_roots()) continue;
    if (tunnel.CheckTrust() && !session.retiring()) return tunnel.Open(std::move(request));
  }
  return nullptr;
}

io::Handle<Stream> Pool::Dial(const PoolKey& key, Request request, io::Handle<io::Channel> socket,
                              Credentials credentials) {
  Tunnel& tunnel = Start(key, std::move(socket), std::move(credentials));
  if (retired_) tunnel.Retire();
  return tunnel.Open(std::move(request));
}

io::Handle<Stream> Pool::Nest(const PoolKey& key, Request request, io::Handle<Stream> outer,
                              Credentials credentials) {
  Tunnel& tunnel = Start(key, std::move(outer), std::move(credentials));
  tunnel.Retire();
  return tunnel.Open(std::move(request));
}

// We may have dialled the same peer meanwhile. The older tunnel comes first, so that ours falls
// idle, and an idle one gives way: otherwise each upgrade would add one.
void Pool::Adopt(const PoolKey& key, std::unique_ptr<Tunnel> tunnel) {
  const auto takes_streams = [](const Entry& entry) {
    return !entry.tunnel().session().retiring();
  };
  const auto group = groups_.find(key);
  const bool redundant = tunnel->session().stream_count() == 0 && group != groups_.end() &&
                         std::ranges::any_of(group->second.entries, takes_streams);
  Entry& entry = Add(key, /*first=*/true);
  entry.SetTunnel(std::move(tunnel));
  entry.Settle();
  entry.tunnel().Resume(entry);
  if (retired_ || redundant) entry.tunnel().Retire();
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

Pool::Entry& Pool::Add(const PoolKey& key, bool first) {
  const Groups::iterator group = groups_.try_emplace(key).first;
  std::list<Entry>& entries = group->second.entries;
  const auto place = entries.emplace(first ? entries.begin() : entries.end(), *this, group);
  place->SetPlace(place);
  return *place;
}

Tunnel& Pool::Start(const PoolKey& key, io::Handle<io::Channel> transport,
                    Credentials credentials) {
  Entry& entry = Add(key, /*first=*/false);
  entry.SetTunnel(std::make_unique<Tunnel>(context_, entry, std::move(transport),
                                           std::move(credentials),
                                           tls::ClientRole{key.accepted_identities}));
  return entry.tunnel();
}

}  // namespace culvert::hbone
