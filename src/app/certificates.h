// Certificates for the workers: their source, their manager and their metrics.
#pragma once

#include <memory>
#include <optional>

#include "app/control_thread.h"
#include "base/error.h"
#include "base/pinned.h"
#include "config/settings.h"
#include "control/channel.h"
#include "identity/manager.h"
#include "identity/revocation_watch.h"
#include "mesh/store.h"
#include "proxy/workers.h"
#include "telemetry/registry.h"

namespace culvert::app {

class Certificates : Pinned {
 public:
  Certificates(ControlThread& thread, proxy::Workers& workers)
      : thread_(thread), workers_(workers) {}

  // Nothing else may be called unless this has succeeded.
  [[nodiscard]] Result<> Start(const config::CertificateSettings& settings);
  void AddMetrics(telemetry::Registry& registry) const;

  // Prefetches certificates for workloads that came to this node, and drops those of any that left.
  void Follow(const mesh::Update& update);
  // Returns whether every identity that is wanted has a certificate.
  [[nodiscard]] bool Complete() const;
  // Fails if a successor would start with certificate files that cannot work for `identity`, which
  // may be null, or without its revocation lists. The predecessor may have better ones in memory.
  [[nodiscard]] Result<> CheckFitToSucceed(const config::CertificateSettings& settings,
                                           const SpiffeId* identity) const;
  // Fails, with the cause, unless every identity that is wanted has a certificate that works.
  [[nodiscard]] Result<> CheckAllWork() const;
  [[nodiscard]] std::optional<identity::RevocationStatus> revocations() const;
  [[nodiscard]] identity::Manager& manager() const { return *manager_; }
  [[nodiscard]] identity::Source& source() const { return *source_; }

 private:
  [[nodiscard]] Result<> StartSource(const config::CertificateSettings& settings);

  ControlThread& thread_;
  proxy::Workers& workers_;
  std::unique_ptr<control::Channel> channel_;
  std::unique_ptr<identity::Source> source_;
  std::unique_ptr<identity::Manager> manager_;
  std::unique_ptr<control::Pending> root_watch_;
  std::unique_ptr<identity::RevocationWatch> revocations_;
};

}  // namespace culvert::app
