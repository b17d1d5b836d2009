// Setting up a connection to a pod: route it, judge it, dial the application.
#pragma once

#include <expected>
#include <memory>
#include <optional>

#include "mesh/authorization.h"
#include "mesh/inbound.h"
#include "proxy/connection/setup.h"

namespace culvert::proxy {

class Inbound : public Setup {
 protected:
  struct Plan {
    std::shared_ptr<const mesh::Snapshot> mesh;  // It keeps the rest alive.
    const mesh::Workload* local;
    mesh::InboundTarget target;
  };
  struct Rejection {
    Reason reason;
    Error error;
  };

  // `identity` is null for plaintext.
  Inbound(ServedPod& pod, const Ends& ends, io::Handle<io::Channel> client,
          std::shared_ptr<const SpiffeId> identity);
  ~Inbound() override = default;

  [[nodiscard]] virtual std::expected<mesh::InboundTarget, Rejection> Route(
      const mesh::Workload& local) = 0;
  // The application has answered. The last moment to write ahead of either side's bytes.
  virtual void Admit(const Plan& /*plan*/, Connection::Path& /*path*/) {}
  [[nodiscard]] std::optional<telemetry::ConnectionInfo> Info() const override;

  [[nodiscard]] const SpiffeId* identity() const { return identity_.get(); }

 private:
  void Resume() override;
  void OnServerOpened() override;
  void OnServerFailed(const Error& error) override;
  void OnTimeout() override;

  [[nodiscard]] mesh::ConnectionFacts Facts() const;
  void Dial();

  std::shared_ptr<const SpiffeId> identity_;
  std::optional<Plan> plan_;
  std::uint16_t source_port_;  // For inpod::DialSocket.
  std::uint8_t taken_ports_ = 0;
};

}  // namespace culvert::proxy
