#include "handover/group_codec.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>

#include "handover/wire_runs.h"

namespace culvert::handover {
namespace {

using proxy::RelayEnd;
using proxy::RelayState;
using FailureKind = wire::Connection::Failure;
using BufferStage = io::ReceiveBuffer::Stage;

static_assert(std::to_underlying(BufferStage::kUnset) == wire::Socket::UNSET &&
              std::to_underlying(BufferStage::kSmall) == wire::Socket::SMALL &&
              std::to_underlying(BufferStage::kLarge) == wire::Socket::LARGE);

std::string Text(Bytes bytes) { return std::string(AsText(bytes)); }
std::vector<std::uint8_t> Octets(const std::string& text) { return {text.begin(), text.end()}; }

void WriteAddress(const SocketAddress& address, wire::Address& out) {
  out.set_ip(Text(address.ip.bytes()));
  out.set_port(address.port);
}

IpAddress ReadIp(const std::string& in, AttachedFds& fds) {
  const std::optional<IpAddress> ip = IpAddress::FromBytes(AsBytes(in));
  if (!ip) fds.NoteFault("an IP address has the wrong length");
  return ip.value_or(IpAddress());
}

SocketAddress ReadAddress(const wire::Address& in, AttachedFds& fds) {
  if (!std::in_range<std::uint16_t>(in.port())) fds.NoteFault("a port is out of range");
  return {ReadIp(in.ip(), fds), static_cast<std::uint16_t>(in.port())};
}

std::optional<SpiffeId> ReadIdentity(const std::string& in, AttachedFds& fds) {
  std::optional<SpiffeId> identity = SpiffeId::Restore(in);
  if (!identity) fds.NoteFault("an identity is malformed");
  return identity;
}

SharedBytes WriteChannel(io::ChannelState state, AttachedFds& fds) {
  wire::Channel out;
  SharedBytes unsent;
  if (auto* socket = std::get_if<io::SocketState>(&state)) {
    wire::Socket& to = *out.mutable_socket();
    to.set_descriptor_index(fds.Put(std::move(socket->fd)));
    unsent = std::move(socket->unsent);
    to.set_reading_over(socket->reading_over);
    to.set_finish_asked(socket->finish_asked);
    to.set_end_sent(socket->end_sent);
    to.set_writes_refused(socket->writes_refused);
    to.set_monitored(socket->monitored);
    to.set_receive_buffer(static_cast<wire::Socket::ReceiveBuffer>(socket->receive_buffer));
  } else if (const auto* place = std::get_if<io::StreamReference>(&state)) {
    out.mutable_stream()->set_tunnel_index(place->tunnel_index);
    out.mutable_stream()->set_stream_id(place->stream_id);
  } else if (const auto* closed = std::get_if<io::ClosedStream>(&state)) {
    out.mutable_closed_stream()->set_finished(closed->finished);
  }
  SharedBytes bytes = Serialise(out);
  if (unsent.empty()) return bytes;
  bytes.Append(AsField({wire::Channel::kSocketFieldNumber, wire::Socket::kUnsentFieldNumber},
                       std::move(unsent)));
  return bytes;
}

io::ChannelState ReadChannel(wire::Channel& in, AttachedFds& fds) {
  if (in.has_stream()) {
    return io::StreamReference{in.stream().tunnel_index(), in.stream().stream_id()};
  }
  if (in.has_closed_stream()) return io::ClosedStream{in.closed_stream().finished()};
  if (!in.has_socket()) return {};
  wire::Socket& from = *in.mutable_socket();
  return io::SocketState{
      .fd = fds.Take(from.descriptor_index()),
      .unsent = SharedBytes(std::move(*from.mutable_unsent())),
      .reading_over = from.reading_over(),
      .finish_asked = from.finish_asked(),
      .end_sent = from.end_sent(),
      .writes_refused = from.writes_refused(),
      .monitored = from.monitored(),
      .receive_buffer = wire::Socket::ReceiveBuffer_IsValid(from.receive_buffer())
                            ? static_cast<BufferStage>(from.receive_buffer())
                            : BufferStage::kUnmanaged};
}

void WriteDirection(const tls::SessionState::Direction& direction, wire::Tls::Direction& out) {
  out.mutable_secret()->assign(AsText(direction.secret.bytes));
  out.set_sequence(direction.sequence);
  out.set_closed(direction.closed);
}

tls::SessionState::Direction ReadDirection(const wire::Tls::Direction& in, AttachedFds& fds) {
  tls::SessionState::Direction direction{.sequence = in.sequence(), .closed = in.closed()};
  if (in.secret().size() == direction.secret.bytes.size()) {
    std::ranges::copy(AsBytes(in.secret()), direction.secret.bytes.begin());
  } else {
    fds.NoteFault("a secret has the wrong length");
  }
  return direction;
}

void WriteTls(const tls::SessionState& state, wire::Tls& out) {
  out.set_cipher_suite(state.cipher_suite);
  WriteDirection(state.read, *out.mutable_read());
  WriteDirection(state.write, *out.mutable_write());
  out.set_unopened(Text(state.partial_record));
  out.set_message_header(Text(state.message_header));
  out.set_message_bytes_left(state.message_bytes_left);
  out.set_steps_without_data(state.steps_without_data);
  out.set_unsealed(Text(state.pending_plaintext));
  out.set_max_plaintext_bytes(state.max_plaintext_bytes);
  out.set_key_update_owed(state.key_update_owed);
  out.set_peer_identity(state.peer_identity);
  for (const tls::Der& certificate : state.peer_chain) out.add_peer_chain(Text(certificate));
  for (const tls::Der& certificate : state.peer_spare) out.add_peer_spare(Text(certificate));
  out.set_own_expiry_nanoseconds(state.own_expiry.time_since_epoch().count());
}

tls::SessionState ReadTls(const wire::Tls& in, AttachedFds& fds) {
  if (!std::in_range<std::uint16_t>(in.cipher_suite())) fds.NoteFault("no such cipher suite");
  tls::SessionState state{.cipher_suite = static_cast<std::uint16_t>(in.cipher_suite()),
                          .read = ReadDirection(in.read(), fds),
                          .write = ReadDirection(in.write(), fds),
                          .partial_record = Octets(in.unopened()),
                          .message_header = Octets(in.message_header()),
                          .message_bytes_left = in.message_bytes_left(),
                          .steps_without_data = in.steps_without_data(),
                          .pending_plaintext = Octets(in.unsealed()),
                          .max_plaintext_bytes = in.max_plaintext_bytes(),
                          .key_update_owed = in.key_update_owed(),
                          .peer_identity = in.peer_identity()};
  for (const std::string& der : in.peer_chain()) state.peer_chain.push_back(Octets(der));
  for (const std::string& der : in.peer_spare()) state.peer_spare.push_back(Octets(der));
  if (in.own_expiry_nanoseconds() != 0) {
    state.own_expiry = WallTime(Duration(in.own_expiry_nanoseconds()));
  }
  return state;
}

SharedBytes WriteHttp2(hbone::SessionState state) {
  wire::Http2 out;
  for (const auto& [id, value] : state.our_settings) (*out.mutable_our_settings())[id] = value;
  for (const auto& [id, value] : state.peer_settings) (*out.mutable_peer_settings())[id] = value;
  out.set_highest_stream_id(state.highest_stream_id);
  out.set_send_window(state.send_window);
  out.set_receive_window(state.receive_window);
  out.set_retiring(state.retiring);
  out.set_goaway_sent(state.goaway_sent);
  out.set_unparsed(std::move(state.unparsed));
  SharedBytes bytes = Serialise(out);
  for (hbone::StreamState& stream : state.streams) {
    wire::Stream to;
    to.set_id(stream.id);
    to.set_send_window(stream.send_window);
    to.set_receive_window(stream.receive_window);
    to.set_receive_window_size(stream.receive_window_size);
    to.set_widened(stream.widened);
    to.set_finish_asked(stream.finish_asked);
    to.set_end_sent(stream.end_sent);
    to.set_peer_ended(stream.peer_ended);
    SharedBytes fields = Serialise(to);
    if (!stream.unsent.empty()) {
      fields.Append(AsField({wire::Stream::kUnsentFieldNumber}, std::move(stream.unsent)));
    }
    bytes.Append(AsField({wire::Http2::kStreamsFieldNumber}, std::move(fields)));
  }
  return bytes;
}

hbone::SessionState ReadHttp2(wire::Http2& in) {
  hbone::SessionState state{.highest_stream_id = in.highest_stream_id(),
                            .send_window = in.send_window(),
                            .receive_window = in.receive_window(),
                            .retiring = in.retiring(),
                            .goaway_sent = in.goaway_sent(),
                            .unparsed = std::move(*in.mutable_unparsed())};
  for (const auto& setting : in.our_settings()) state.our_settings[setting.first] = setting.second;
  for (const auto& setting : in.peer_settings())
    state.peer_settings[setting.first] = setting.second;
  for (wire::Stream& from : *in.mutable_streams()) {
    state.streams.push_back({.id = from.id(),
                             .send_window = from.send_window(),
                             .receive_window = from.receive_window(),
                             .receive_window_size = from.receive_window_size(),
                             .widened = from.widened(),
                             .unsent = SharedBytes(std::move(*from.mutable_unsent())),
                             .finish_asked = from.finish_asked(),
                             .end_sent = from.end_sent(),
                             .peer_ended = from.peer_ended()});
  }
  return state;
}

void WipeSecrets(wire::Tls& tls) {
  for (wire::Tls::Direction* direction : {tls.mutable_read(), tls.mutable_write()}) {
    std::string& secret = *direction->mutable_secret();
    OPENSSL_cleanse(secret.data(), secret.size());
  }
}

SharedBytes WriteTunnel(proxy::ExportedTunnel exported, AttachedFds& fds) {
  wire::Tunnel out;
  if (const auto* key = std::get_if<hbone::PoolKey>(&exported.origin)) {
    wire::Dialled& to = *out.mutable_dialled();
    WriteAddress(key->next_hop, *to.mutable_next_hop());
    to.set_next_hop_instance(key->next_hop_instance);
    to.set_source_ip(Text(key->source_ip.bytes()));
    to.set_source_identity(key->source_identity.uri());
    for (const SpiffeId& id : key->accepted_identities) to.add_accepted_identities(id.uri());
    to.set_idle_nanoseconds(ToNanoseconds(exported.state.idle));
  } else {
    const auto& ends = std::get<proxy::Ends>(exported.origin);
    WriteAddress(ends.source, *out.mutable_accepted()->mutable_peer());
    WriteAddress(ends.destination, *out.mutable_accepted()->mutable_local());
  }
  WriteTls(exported.state.tls, *out.mutable_tls());
  SharedBytes bytes = Serialise(out);
  WipeSecrets(*out.mutable_tls());
  bytes.Append(AsField({wire::Tunnel::kTransportFieldNumber},
                       WriteChannel(std::move(exported.transport), fds)));
  bytes.Append(
      AsField({wire::Tunnel::kHttp2FieldNumber}, WriteHttp2(std::move(exported.state.http2))));
  return bytes;
}

std::variant<proxy::Ends, hbone::PoolKey> ReadOrigin(const wire::Tunnel& in, AttachedFds& fds) {
  if (!in.has_dialled()) {
    return proxy::Ends{telemetry::Direction::kInbound, ReadAddress(in.accepted().peer(), fds),
                       ReadAddress(in.accepted().local(), fds)};
  }
  const wire::Dialled& from = in.dialled();
  std::optional<SpiffeId> source = ReadIdentity(from.source_identity(), fds);
  if (!source) return {};
  hbone::PoolKey key{.next_hop = ReadAddress(from.next_hop(), fds),
                     .next_hop_instance = from.next_hop_instance(),
                     .source_ip = ReadIp(from.source_ip(), fds),
                     .source_identity = std::move(*source)};
  for (const std::string& uri : from.accepted_identities()) {
    if (auto id = ReadIdentity(uri, fds)) key.accepted_identities.push_back(std::move(*id));
  }
  return key;
}

proxy::ExportedTunnel ReadTunnel(wire::Tunnel& in, AttachedFds& fds) {
  return {.origin = ReadOrigin(in, fds),
          .transport = ReadChannel(*in.mutable_transport(), fds),
          .state = {.tls = ReadTls(in.tls(), fds),
                    .http2 = ReadHttp2(*in.mutable_http2()),
                    .idle = FromNanoseconds(in.dialled().idle_nanoseconds())}};
}

void WriteRelay(const RelayState& state, wire::Connection& out) {
  out.mutable_client()->set_ended(state.client_ended);
  out.mutable_server()->set_ended(state.server_ended);
  if (!state.failure) return;
  const Failure& cause = state.failure->cause;
  wire::Connection::Failure& to = *out.mutable_failure();
  to.set_of_server(state.failure->end == RelayEnd::kServer);
  if (cause.reason == Reason::kReset) to.set_kind(FailureKind::RESET);
  if (cause.reason == Reason::kRevoked) to.set_kind(FailureKind::REVOKED);
  to.set_message(cause.message);
  to.set_discarded_data(state.discarded_data);
}

RelayState ReadRelay(const wire::Connection& in) {
  RelayState state{.client_ended = in.client().ended(), .server_ended = in.server().ended()};
  if (!in.has_failure()) return state;
  const wire::Connection::Failure& from = in.failure();
  Failure cause = Failure::OfPeer(Reason::kUnreachable, from.message());
  if (from.kind() == FailureKind::RESET) cause.reason = Reason::kReset;
  if (from.kind() == FailureKind::REVOKED) cause.reason = Reason::kRevoked;
  state.failure = {from.of_server() ? RelayEnd::kServer : RelayEnd::kClient, std::move(cause)};
  state.discarded_data = from.discarded_data();
  return state;
}

void WriteRecord(telemetry::RecordState record, wire::Connection& out) {
  out.set_inbound(record.direction == telemetry::Direction::kInbound);
  out.set_mutual_tls(record.mutual_tls);
  for (auto& [name, value] : record.labels) (*out.mutable_labels())[name] = std::move(value);
  WriteAddress(record.source, *out.mutable_source());
  WriteAddress(record.destination, *out.mutable_destination());
  out.set_source_pod(std::move(record.source_pod));
  out.set_destination_pod(std::move(record.destination_pod));
  out.set_hbone_authority(std::move(record.hbone_authority));
  out.set_client_bytes(record.client_bytes);
  out.set_server_bytes(record.server_bytes);
  out.set_age_nanoseconds(ToNanoseconds(record.age));
}

telemetry::RecordState ReadRecord(const wire::Connection& in, AttachedFds& fds) {
  telemetry::RecordState record{
      .direction = in.inbound() ? telemetry::Direction::kInbound : telemetry::Direction::kOutbound,
      .mutual_tls = in.mutual_tls(),
      .source = ReadAddress(in.source(), fds),
      .destination = ReadAddress(in.destination(), fds),
      .source_pod = in.source_pod(),
      .destination_pod = in.destination_pod(),
      .hbone_authority = in.hbone_authority(),
      .client_bytes = in.client_bytes(),
      .server_bytes = in.server_bytes(),
      .age = FromNanoseconds(in.age_nanoseconds())};
  for (const auto& label : in.labels()) record.labels.emplace(label.first, label.second);
  return record;
}

void WritePath(const proxy::ConnectionPath& path, wire::Connection& out) {
  if (path.client_identity) out.set_client_identity(path.client_identity->uri());
  out.set_forwarded_service(std::string(path.forwarded_service.view()));
  WriteAddress(path.addressed, *out.mutable_addressed());
  WriteAddress(path.actual, *out.mutable_dialled());
  if (path.protocol == proxy::Protocol::kHbone) out.set_protocol(wire::Connection::HBONE);
  if (path.protocol == proxy::Protocol::kDoubleHbone) {
    out.set_protocol(wire::Connection::DOUBLE_HBONE);
  }
}

// Connections of one tunnel share their client's identity, as they did before they moved.
proxy::ConnectionPath ReadPath(const wire::Connection& in, AttachedFds& fds,
                               std::shared_ptr<const SpiffeId>& last_identity) {
  proxy::ConnectionPath path{.addressed = ReadAddress(in.addressed(), fds),
                             .actual = ReadAddress(in.dialled(), fds)};
  path.forwarded_service = in.forwarded_service();
  if (in.protocol() == wire::Connection::HBONE) path.protocol = proxy::Protocol::kHbone;
  if (in.protocol() == wire::Connection::DOUBLE_HBONE)
    path.protocol = proxy::Protocol::kDoubleHbone;
  if (in.client_identity().empty()) return path;
  if (!last_identity || last_identity->uri() != in.client_identity()) {
    std::optional<SpiffeId> identity = ReadIdentity(in.client_identity(), fds);
    if (identity) last_identity = std::make_shared<const SpiffeId>(std::move(*identity));
  }
  path.client_identity = last_identity;
  return path;
}

}  // namespace

std::uint64_t ToNanoseconds(Duration duration) {
  return static_cast<std::uint64_t>(
      std::chrono::nanoseconds(std::max(duration, Duration::zero())).count());
}

Duration FromNanoseconds(std::uint64_t count) {
  return std::chrono::nanoseconds(std::min(count, ToNanoseconds(std::chrono::years(30))));
}

SharedBytes WriteGroup(proxy::ConnectionGroup group, AttachedFds& fds) {
  wire::Parcel out;
  out.set_pod_uid(std::move(group.pod_uid));
  SharedBytes bytes = Serialise(out);
  for (proxy::ExportedTunnel& exported : group.tunnels) {
    bytes.Append(
        AsField({wire::Parcel::kTunnelsFieldNumber}, WriteTunnel(std::move(exported), fds)));
  }
  constexpr int kChannel = wire::Connection::Side::kChannelFieldNumber;
  for (proxy::ExportedConnection& exported : group.connections) {
    wire::Connection to;
    WriteRelay(exported.relay, to);
    WriteRecord(std::move(exported.record), to);
    WritePath(exported.path, to);
    SharedBytes fields = Serialise(to);
    fields.Append(AsField({wire::Connection::kClientFieldNumber, kChannel},
                          WriteChannel(std::move(exported.client), fds)));
    fields.Append(AsField({wire::Connection::kServerFieldNumber, kChannel},
                          WriteChannel(std::move(exported.server), fds)));
    bytes.Append(AsField({wire::Parcel::kConnectionsFieldNumber}, std::move(fields)));
  }
  return bytes;
}

proxy::ConnectionGroup ReadGroup(wire::Parcel& in, AttachedFds& fds) {
  proxy::ConnectionGroup group{.pod_uid = in.pod_uid()};
  for (wire::Tunnel& from : *in.mutable_tunnels()) group.tunnels.push_back(ReadTunnel(from, fds));
  std::shared_ptr<const SpiffeId> last_identity;
  for (wire::Connection& from : *in.mutable_connections()) {
    group.connections.push_back(
        {.client = ReadChannel(*from.mutable_client()->mutable_channel(), fds),
         .server = ReadChannel(*from.mutable_server()->mutable_channel(), fds),
         .relay = ReadRelay(from),
         .record = ReadRecord(from, fds),
         .path = ReadPath(from, fds, last_identity)});
  }
  return group;
}

void WipeSecrets(wire::Parcel& group) {
  for (wire::Tunnel& tunnel : *group.mutable_tunnels()) WipeSecrets(*tunnel.mutable_tls());
}

}  // namespace culvert::handover
