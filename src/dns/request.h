// Handles one query from a pod, over any transport.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string_view>

#include "base/address.h"
#include "base/pinned.h"
#include "dns/collision_check.h"
#include "dns/forward.h"
#include "dns/mesh_answer.h"
#include "dns/message.h"
#include "dns/options.h"
#include "dns/system_files.h"
#include "dns/zone_transfer.h"
#include "io/list.h"
#include "io/loop.h"
#include "mesh/snapshot.h"
#include "telemetry/counter_table.h"

namespace culvert::dns {

class Request;

// The pods of one worker share this state.
struct Context {
  io::Loop& loop;
  Options options;
  SystemFiles files;
  telemetry::CounterTable::Shard counters;
  std::shared_ptr<const mesh::Snapshot> mesh;
  io::List<Request> awaiting_mesh;  // Defer each of these when the mesh changes.
};

// Describes how a query reached us.
struct Arrival {
  Transport transport = Transport::kUdp;
  Instant began;
  // Returns the resolver that the pod addressed, unless that is us. It may cost a conntrack lookup,
  // so a request calls it at most once, and only in order to ask that resolver.
  std::function<std::optional<SocketAddress>()> find_resolver;
  // Over TCP, this runs a zone transfer and delivers its replies.
  ZoneTransfer* transfer = nullptr;
  std::uint32_t interface = 0;  // It is known for a datagram from a link-local address.
};

// Destroying a request cancels it.
class Request final : Pinned, public io::Task, public io::ListHook<Request> {
 public:
  // The callback runs once, from the loop, and may destroy the request. An empty reply means that
  // none is due.
  using Callback = std::move_only_function<void(Message reply)>;

  Request(Context& context, Origin& origin, Message wire, Arrival arrival, Callback callback);

 private:
  void RunTask() override;
  void AwaitWorkload();
  void FailWithoutWorkload();
  void Resolve(const mesh::Workload& client);
  void OnCollisionChecked(Collision collision);
  void ReplyFromMesh(Answer answer);
  [[nodiscard]] const std::optional<Nameserver>& AddressedResolver();
  [[nodiscard]] Route RouteTo(const std::optional<Nameserver>& addressed) const;
  void StartForward();
  void OnForwarded(Result<Message> response);
  void Count(const mesh::Workload* client);
  [[nodiscard]] Message Reply(const Answer& answer) const;
  void Complete(Message reply, std::string_view result, std::size_t endpoints);
  [[nodiscard]] Instant deadline() const { return arrival_.began + context_.options.query_timeout; }

  Context& context_;
  Origin& origin_;
  Arrival arrival_;
  Callback callback_;
  std::expected<Query, Message> query_;
  telemetry::CounterTable::Series counters_;
  QuerySlot waiting_slot_;
  io::Timer waiting_timer_;
  std::optional<Nameserver> addressed_resolver_;
  Instant forwarded_at_;
  std::optional<MeshAnswer> from_mesh_;
  std::optional<CollisionCheck> collision_check_;
  std::optional<Forward> forward_;
};

// Owns the requests of one socket, each kept until it has its reply.
class Requests : Pinned {
 public:
  Requests(Context& context, Origin& origin) : context_(context), origin_(origin) {}

  // The request no longer counts when `callback` runs, which may destroy this object.
  void Add(Message wire, Arrival arrival, Request::Callback callback);
  [[nodiscard]] std::size_t size() const { return requests_.size(); }

 private:
  Context& context_;
  Origin& origin_;
  std::list<std::optional<Request>> requests_;
};

}  // namespace culvert::dns
