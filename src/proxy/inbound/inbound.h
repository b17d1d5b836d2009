// The set-up of a connection to a pod: route it, authorize it, and dial the application.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "mesh/authorization.h"
#include "mesh/inbound.h"
#include "proxy/connection/setup.h"
#include "proxy/inbound/inbound_protocol.h"

namespace culvert::proxy {

class Inbound final : public Setup {
 public:
  // `identity` is null for plaintext. The pod is charged the `request_bytes` that `protocol` holds.
  Inbound(ServedPod& pod, std::unique_ptr<InboundProtocol> protocol, const Ends& ends,
          io::Handle<io::Channel> client, std::shared_ptr<const SpiffeId> identity = nullptr,
          std::size_t request_bytes = 0);

 private:
  struct Plan {
    std::shared_ptr<const mesh::Snapshot> mesh;  // It keeps the records alive.
    const mesh::Workload* local;
    mesh::InboundTarget target;
  };

  [[nodiscard]] State Route() override;
  [[nodiscard]] State OnServerOpened() override;
  [[nodiscard]] State OnServerFailed(const Failure& failure) override;
  [[nodiscard]] State OnTimeout() override;
  [[nodiscard]] std::optional<telemetry::ConnectionInfo> Info() const override;
  void TellClient(const Failure& failure) override { protocol_->Refuse(failure); }

  [[nodiscard]] State Authorize();
  [[nodiscard]] State Dial();
  [[nodiscard]] mesh::ConnectionFacts Facts() const;

  std::unique_ptr<InboundProtocol> protocol_;
  std::shared_ptr<const SpiffeId> identity_;
  std::optional<Plan> plan_;
  std::uint16_t source_port_;  // inpod::DialSocket derives the port that we dial from.
  std::uint8_t taken_ports_ = 0;
};

}  // namespace culvert::proxy
