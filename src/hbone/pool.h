// The connection pool: the tunnels that one pod has dialled from one worker.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "hbone/context.h"
#include "hbone/tunnel.h"

namespace culvert::hbone {

// Streams share a tunnel only if all of this is equal.
struct PoolKey {
  SocketAddress next_hop;
  std::uint64_t next_hop_instance = 0;  // Tells apart the workloads that have had that address.
  IpAddress source_ip;
  SpiffeId source_identity;
  std::vector<SpiffeId> accepted_identities;

  auto operator<=>(const PoolKey&) const = default;
};

// Destroying the pool resets its tunnels.
class Pool : Pinned {
 public:
  using Credentials = std::shared_ptr<const tls::Credentials>;

  // No call on the observer may use the pool.
  class Observer {
   public:
    // Returns the account of all the pool's tunnels, which must outlive the pool.
    [[nodiscard]] virtual Account& account() { return Account::None(); }
    virtual void OnTunnelDialled() = 0;
    // Its handshakes are over, for better or worse. This comes once, before OnTunnelGone().
    virtual void OnTunnelSettled() {}
    virtual void OnTunnelRetiring(const SocketAddress& /*peer*/, const Tunnel& /*tunnel*/,
                                  Retirement /*cause*/) {}
    // See Tunnel::Owner::OnExport().
    virtual void OnTunnelExport(proxy::ConnectionGroup& group, const PoolKey& key,
                                io::ChannelState transport, TunnelState state) = 0;
    virtual void OnTunnelGone(const SocketAddress& peer, const std::optional<Failure>& failure) = 0;

   protected:
    Observer() = default;
    virtual ~Observer() = default;
  };

  Pool(Context& context, Observer& observer);
  ~Pool();

  // Opens a stream on the oldest tunnel with room, so that the others fall idle. If there is none
  // it returns null and leaves `request` untouched, and the caller should Dial().
  [[nodiscard]] io::Handle<Stream> TryOpen(const PoolKey& key, Request& request);
  // Opens a stream on a new tunnel over `socket`, which is being dialled to the next hop.
  [[nodiscard]] io::Handle<Stream> Dial(const PoolKey& key, Request request,
                                        io::Handle<io::Channel> socket, Credentials credentials);
  // Opens the only stream of a tunnel inside `outer`, which has not opened yet. Sharing that tunnel
  // would pin all connections to the one backend that the gateway chose for it.
  [[nodiscard]] io::Handle<Stream> Nest(const PoolKey& key, Request request,
                                        io::Handle<Stream> outer, Credentials credentials);

  // Resumes a tunnel that was imported.
  void Adopt(const PoolKey& key, std::unique_ptr<Tunnel> tunnel);

  // Returns the owner's name for the peer of the key's tunnels, which starts empty. There must be
  // such a tunnel.
  [[nodiscard]] std::string& PeerName(const PoolKey& key) { return groups_.at(key).peer_name; }

  // Closes each tunnel after its last stream, those that are dialled later too.
  void RetireAll();
  void ForEachTunnel(const std::function<void(const PoolKey&, Tunnel&)>& visit);

 private:
  class Entry;
  struct Group {
    std::list<Entry> entries;
    std::string peer_name;
    std::uint32_t peer_stream_limit = UINT32_MAX;  // The latest limit that a peer announced.
  };
  using Groups = std::map<PoolKey, Group>;

  // Adds an entry that has no tunnel yet.
  Entry& Add(const PoolKey& key, bool first);
  Tunnel& Start(const PoolKey& key, io::Handle<io::Channel> transport, Credentials credentials);

  Context& context_;
  Observer& observer_;
  Groups groups_;
  bool retired_ = false;
};

}  // namespace culvert::hbone
