// ConnectionRecord and the access log.

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "telemetry/traffic.h"
#include "telemetry/traffic_labels.h"

namespace culvert::telemetry {
namespace {

constexpr std::size_t kRecordBudgetBytes = 128;
static_assert(sizeof(ConnectionRecord) <= kRecordBudgetBytes,
              "a node holds hundreds of thousands of these");

std::string_view NameOf(Direction direction) {
  return direction == Direction::kOutbound ? "outbound" : "inbound";
}

std::string_view PodName(const ConnectionEnd& end, std::string_view Baggage::* fallback) {
  std::string_view name;
  if (const mesh::Workload* workload = end.workload) {
    name = workload->name.empty() ? workload->canonical_name.view() : workload->name;
  } else if (end.baggage != nullptr) {
    name = end.baggage->*fallback;
  }
  return name;
}

const std::vector<std::string>& LabelNames() {
  static const std::vector<std::string> kNames = TrafficLabelNames();
  return kNames;
}

TrafficLabels LabelsByName(const std::map<std::string, std::string>& values) {
  TrafficLabels labels;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (const auto found = values.find(LabelNames()[i]); found != values.end()) {
      labels[i] = found->second;
    }
  }
  return labels;
}

// Formats a socket address, without an allocation for IPv4.
class AddressText {
 public:
  explicit AddressText(const SocketAddress& address) {
    if (address.ip.family() == Family::kV6) {
      size_ = address.ToString().copy(text_.data(), text_.size());
      return;
    }
    for (const std::uint8_t byte : address.ip.bytes()) {
      Append(byte);
      text_[size_++] = '.';
    }
    text_[size_ - 1] = ':';
    Append(address.port);
  }

  [[nodiscard]] log::Bare bare() const { return {{text_.data(), size_}}; }

 private:
  void Append(unsigned number) {
    const char* end = std::to_chars(&text_[size_], &text_.back(), number).ptr;
    size_ = static_cast<std::size_t>(end - text_.data());
  }

  std::array<char, 56> text_{};  // Brackets, 45 for the IP, a colon and a port.
  std::size_t size_ = 0;
};

// An authority comes from the peer, and is shown bare only if it cannot pass for further fields.
bool LooksLikeAuthority(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) {
    return c <= ' ' || c > 'z' || c == '"' || c == '=' || c == '\\';
  });
}

}  // namespace

// Builds an access log line, which starts with the fields that describe the connection.
class ConnectionRecord::Line : Pinned {
 public:
  explicit Line(const ConnectionRecord& record)
      : source_(record.source_), destination_(record.destination_) {
    TrafficLabels labels;
    record.series_.GetLabels(labels);
    const auto identity = [&](std::size_t end) {
      return record.mutual_tls_ ? labels[end + label::kPrincipal] : std::string_view();
    };
    const auto [source_pod, destination_pod, authority] = record.names();

    Add({"src.addr", source_.bare()});
    AddIfKnown("src.workload", source_pod);
    AddIfKnown("src.namespace", labels[label::kSource + label::kNamespace]);
    AddIfKnown("src.identity", identity(label::kSource));
    AddIfKnown("src.cluster", labels[label::kSource + label::kCluster]);
    Add({"dst.addr", destination_.bare()});
    if (!authority.empty() && LooksLikeAuthority(authority)) {
      Add({"dst.hbone_addr", log::Bare{authority}});
    } else {
      AddIfKnown("dst.hbone_addr", authority);
    }
    AddIfKnown("dst.service", labels[label::kService]);
    AddIfKnown("dst.workload", destination_pod);
    AddIfKnown("dst.namespace", labels[label::kDestination + label::kNamespace]);
    AddIfKnown("dst.identity", identity(label::kDestination));
    AddIfKnown("dst.cluster", labels[label::kDestination + label::kCluster]);
    Add({"direction", NameOf(record.direction_)});
  }

  void Add(const log::Field& field) { fields_[count_++] = field; }
  void AddIfKnown(std::string_view key, std::string_view value) {
    if (!value.empty()) Add({key, value});
  }
  void Write(log::Level level, std::string_view message) const {
    log::Write(level, log::kAccess, message, std::span(fields_).first(count_));
  }

 private:
  AddressText source_;
  AddressText destination_;
  std::array<log::Field, 17> fields_;  // Thirteen above, and four that Close() adds.
  std::size_t count_ = 0;
};

ConnectionRecord::ConnectionRecord(Recorder& recorder, const ConnectionInfo& info, Instant now)
    : series_(recorder.connections_.Open(LabelsOf(info))),
      opened_at_(now),
      source_(info.source.address),
      destination_(info.destination.address),
      direction_(info.direction),
      mutual_tls_(info.mutual_tls) {
  SetNames({PodName(info.source, &Baggage::canonical_name),
            PodName(info.destination, &Baggage::workload_name), info.hbone_authority});
  series_[kOpened].Add();
  if (log::Enabled(log::Level::kDebug, log::kAccess)) {
    Line(*this).Write(log::Level::kDebug, "connection opened");
  }
}

ConnectionRecord::ConnectionRecord(Recorder& recorder, const RecordState& state, Instant now)
    : series_(recorder.connections_.Open(LabelsByName(state.labels))),
      client_bytes_(state.client_bytes),
      server_bytes_(state.server_bytes),
      opened_at_(now - state.age),
      source_(state.source),
      destination_(state.destination),
      direction_(state.direction),
      mutual_tls_(state.mutual_tls) {
  SetNames({state.source_pod, state.destination_pod, state.hbone_authority});
}

RecordState ConnectionRecord::Export(Instant now) const {
  const auto [source_pod, destination_pod, authority] = names();
  RecordState state{.direction = direction_,
                    .mutual_tls = mutual_tls_,
                    .source = source_,
                    .destination = destination_,
                    .source_pod = std::string(source_pod),
                    .destination_pod = std::string(destination_pod),
                    .hbone_authority = std::string(authority),
                    .client_bytes = client_bytes_,
                    .server_bytes = server_bytes_,
                    .age = now - opened_at_};
  TrafficLabels labels;
  series_.GetLabels(labels);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (!labels[i].empty()) state.labels.emplace(LabelNames()[i], labels[i]);
  }
  return state;
}

void ConnectionRecord::SetNames(const Names& names) {
  const std::string_view source = names.source.substr(0, kMaxLabelBytes);
  const std::string_view destination = names.destination.substr(0, kMaxLabelBytes);
  const std::string_view authority = names.authority.substr(0, kMaxLabelBytes);
  names_.reserve(source.size() + destination.size() + authority.size());
  names_.append(source).append(destination).append(authority);
  source_name_size_ = static_cast<std::uint16_t>(source.size());
  destination_name_size_ = static_cast<std::uint16_t>(destination.size());
}

ConnectionRecord::Names ConnectionRecord::names() const {
  const std::string_view all = names_;
  return {all.substr(0, source_name_size_), all.substr(source_name_size_, destination_name_size_),
          all.substr(std::size_t{source_name_size_} + destination_name_size_)};
}

ConnectionRecord::~ConnectionRecord() {
  if (closed_) return;
  Close(Flag::kConnect, "connection dropped by the proxy", log::Level::kError,
        std::max(opened_at_, std::chrono::steady_clock::now()));
}

void ConnectionRecord::Close(Flag flag, std::string_view error, log::Level level, Instant now) {
  if (std::exchange(closed_, true)) return;
  series_[kClosed + static_cast<std::size_t>(flag)].Add();
  if (!log::Enabled(level, log::kAccess)) return;

  // The log takes the local pod's point of view, whichever part it plays.
  const bool pod_is_client = direction_ == Direction::kOutbound;
  const auto elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(now - opened_at_);
  const std::string duration = std::to_string(elapsed.count()) + "ms";
  Line line(*this);
  line.Add({"bytes_sent", pod_is_client ? client_bytes_ : server_bytes_});
  line.Add({"bytes_recv", pod_is_client ? server_bytes_ : client_bytes_});
  line.Add({"duration", std::string_view(duration)});
  line.AddIfKnown("error", error);
  line.Write(level, "connection complete");
}

void LogConnectionFailed(Direction direction, const SocketAddress& source,
                         const SocketAddress& destination, std::string_view error) {
  if (!log::Enabled(log::Level::kWarn, log::kAccess)) return;
  const AddressText source_text(source);
  const AddressText destination_text(destination);
  const std::array<log::Field, 4> fields = {{{"src.addr", source_text.bare()},
                                             {"dst.addr", destination_text.bare()},
                                             {"direction", NameOf(direction)},
                                             {"error", error}}};
  log::Write(log::Level::kWarn, log::kAccess, "connection failed", fields);
}

}  // namespace culvert::telemetry
