// An established connection: its relay, its telemetry, and what is needed to authorize it again.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "io/movable.h"
#include "proxy/connection/relay.h"
#include "proxy/pod/flow.h"
#include "proxy/shared/connection_group.h"
#include "proxy/shared/connection_path.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

// It holds no snapshot, so a long connection keeps no old mesh alive.
class Connection final : public Flow, Relay::Owner, io::Movable {
 public:
  Connection(ServedPod& pod, std::optional<Direction> accepted,
             const telemetry::ConnectionInfo& info, Instant started, ConnectionPath path,
             io::Handle<io::Channel> client, io::Handle<io::Channel> server);
  // Carries on the predecessor's connection, on these channels in place of those in `exported`.
  Connection(ServedPod& pod, ExportedConnection exported, io::Handle<io::Channel> client,
             io::Handle<io::Channel> server);

  [[nodiscard]] io::Movable* movable() override { return this; }
  void OnCut(std::string_view cause, log::Level level) override;
  void Reauthorize() override;
  void Describe(Inspection& inspection) const override;
  [[nodiscard]] std::size_t Queued() const override;

 private:
  void OnRelayed(RelayEnd from, std::size_t bytes) override;
  [[nodiscard]] bool OnQueued(std::size_t bytes) override;
  void OnRelayOver(const std::optional<LegFailure>& failure) override;

  [[nodiscard]] std::array<io::Channel*, 2> channels() const override { return relay_.channels(); }
  [[nodiscard]] std::vector<CarriedStream> CarriedStreams() const override { return {}; }
  [[nodiscard]] bool IsRoot() const override;
  [[nodiscard]] Load MeasureLoad() const override {
    return {.connections = 1, .queued_bytes = Flow::Queued()};
  }
  [[nodiscard]] Readiness CheckReadiness() const override { return Readiness::kReady; }
  [[nodiscard]] bool Quiesced() const override { return true; }
  void Export(ConnectionGroup& group, std::array<io::ChannelState, 2> exported) override;
  // Only an event on one of its channels can change it, and frozen channels have none.
  [[nodiscard]] bool ChangedSinceExport() const override { return false; }
  void Depart() override;
  void StayBehind() override {}

  telemetry::ConnectionRecord record_;
  ConnectionPath path_;
  Relay relay_;
};

}  // namespace culvert::proxy
