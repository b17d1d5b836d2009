// What the data path reports: the istio_tcp_* counters and the access log.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/address.h"
#include "base/log.h"
#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "mesh/model.h"
#include "telemetry/baggage.h"
#include "telemetry/counter_table.h"

namespace culvert::telemetry {

class Registry;

enum class Direction : std::uint8_t { kOutbound, kInbound };

// The `response_flags` label: how a connection ended.
enum class Flag : std::uint8_t {
  kNone,                // "-": a normal end, a reset, or a cut by the drain.
  kDeny,                // Inbound policy, at the start or later.
  kNetworkPolicy,       // TCP timeout while dialling a tunnel.
  kIdentityError,       // No certificate.
  kH2HandshakeFailure,  // HTTP/2 error before the stream was up.
  kCertRevoked,
  kConnect,  // Every other failure.
};

// One end of a connection.
struct ConnectionEnd {
  SocketAddress address;
  const mesh::Workload* workload = nullptr;
  const Baggage* baggage = nullptr;  // It is read only if there is no workload.
  // It is shown only with mutual TLS. If it is null, a destination shows its workload's identity.
  const SpiffeId* identity = nullptr;
};

// The call that takes it reads it, and does not keep it.
struct ConnectionInfo {
  Direction direction = Direction::kOutbound;
  ConnectionEnd source;
  ConnectionEnd destination;  // The next hop or, inbound, the pod as the peer addressed it.
  std::string_view hbone_authority;
  const mesh::Service* service = nullptr;
  bool mutual_tls = false;
};

// Holds all that a successor needs to continue a connection's counters and access log line.
struct RecordState {
  Direction direction = Direction::kOutbound;
  bool mutual_tls = false;
  std::map<std::string, std::string> labels;  // A label that is absent is unknown.
  SocketAddress source;
  SocketAddress destination;
  std::string source_pod;
  std::string destination_pod;
  std::string hbone_authority;
  std::uint64_t client_bytes = 0;
  std::uint64_t server_bytes = 0;
  Duration age{};
};

// Holds the process's traffic tables. Every worker makes a Recorder from it.
class TrafficMetrics : Pinned {
 public:
  explicit TrafficMetrics(Registry& registry);

 private:
  friend class Recorder;

  CounterTable& connections_;
  CounterTable& sockets_;
  CounterTable& lookups_;
};

// Holds one worker's counters. Only that thread may use it, and it must outlive its records.
class Recorder : Pinned {
 public:
  explicit Recorder(TrafficMetrics& metrics);

  // These count accepted sockets. A socket may be opened on one worker and closed on another.
  void SocketOpened(Direction direction) { sockets_[static_cast<std::size_t>(direction)].Add(); }
  void SocketClosed(Direction direction) {
    sockets_[static_cast<std::size_t>(direction)].Subtract();
  }
  // Counts a connection from `source` to a workload that is addressed by `hostname`.
  void CountOnDemandDns(const mesh::Workload& source, std::string_view hostname);

 private:
  friend class ConnectionRecord;

  CounterTable::Shard connections_;
  CounterTable::Shard lookups_;
  CounterTable::Shard socket_shard_;
  CounterTable::Series sockets_;
};

// Counts and logs one routed connection. It stays on its recorder's thread, and is not copied or
// moved: hold it in a std::optional and emplace it.
class ConnectionRecord : Pinned {
 public:
  // These are the columns of the connection table. One for each Flag follows kClosed.
  enum Column : std::uint8_t { kOpened, kClientBytes, kServerBytes, kClosed };

  // Counts the connection as opened.
  ConnectionRecord(Recorder& recorder, const ConnectionInfo& info, Instant now);
  // Continues a predecessor's record. What the predecessor counted is not counted again.
  ConnectionRecord(Recorder& recorder, const RecordState& state, Instant now);
  // Closes the record as a failure if it is still open.
  ~ConnectionRecord();

  // These count payload from client to server, and from server to client.
  void AddClientBytes(std::size_t count) {
    client_bytes_ += count;
    series_[kClientBytes].Add(count);
  }
  void AddServerBytes(std::size_t count) {
    server_bytes_ += count;
    series_[kServerBytes].Add(count);
  }

  // Counts the end and writes the access line, with `error` if there is one. Only the first call
  // has an effect. Use kInfo for a normal end and for a reset, kError for a failure.
  void Close(Flag flag, std::string_view error, log::Level level, Instant now);
  void Close(Instant now) { Close(Flag::kNone, {}, log::Level::kInfo, now); }

  [[nodiscard]] RecordState Export(Instant now) const;
  // Ends the record without a count or a log line, because the successor continues it.
  void Disown() { closed_ = true; }

  [[nodiscard]] Direction direction() const { return direction_; }
  [[nodiscard]] const SocketAddress& source() const { return source_; }
  [[nodiscard]] Instant opened_at() const { return opened_at_; }
  [[nodiscard]] std::uint64_t client_bytes() const { return client_bytes_; }
  [[nodiscard]] std::uint64_t server_bytes() const { return server_bytes_; }

 private:
  class Line;
  struct Names {
    std::string_view source;
    std::string_view destination;
    std::string_view authority;
  };

  void SetNames(const Names& names);
  [[nodiscard]] Names names() const;

  CounterTable::Series series_;
  std::string names_;  // The source's pod, the destination's pod and the authority, end to end.
  std::uint64_t client_bytes_ = 0;
  std::uint64_t server_bytes_ = 0;
  Instant opened_at_;
  SocketAddress source_;
  SocketAddress destination_;
  std::uint16_t source_name_size_ = 0;
  std::uint16_t destination_name_size_ = 0;
  Direction direction_;
  bool mutual_tls_;
  bool closed_ = false;
};

// Logs a connection that was refused before it had a route. It updates no counter.
void LogConnectionFailed(Direction direction, const SocketAddress& source,
                         const SocketAddress& destination, std::string_view error);

}  // namespace culvert::telemetry
