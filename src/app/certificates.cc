#include "app/certificates.h"

#include <utility>

#include "control/grpc_channel.h"
#include "identity/istio_ca.h"

namespace culvert::app {
namespace {

std::vector<telemetry::Sample> ExpirySamples(const identity::Manager& manager) {
  std::vector<telemetry::Sample> samples;
  for (const identity::CertificateStatus& status : manager.Certificates()) {
    if (!status.state || !*status.state) continue;
    const auto expiry = floor<std::chrono::seconds>((**status.state)->not_after());
    samples.push_back({{{"identity", status.identity.uri()}},
                       static_cast<double>(expiry.time_since_epoch().count())});
  }
  return samples;
}

}  // namespace

Result<> Certificates::Start(const CertificateSettings& settings) {
  auto channel = control::MakeGrpcChannel(thread_.io(), settings.ca);
  if (!channel) return FailWith("CA", channel.error());
  channel_ = std::move(*channel);
  source_ = identity::MakeIstioCa(*channel_, settings.request);

  identity::Observer observer;
  observer.on_update = [this](const SpiffeId& id, const identity::CredentialsResult& result) {
    workers_.SetCredentials(id, result);
  };
  observer.on_forget = [this](const SpiffeId& id) { workers_.ForgetCredentials(id); };
  manager_ = std::make_unique<identity::Manager>(thread_.scheduler(), *source_, std::move(observer),
                                                 RandomSeed());
  return {};
}

void Certificates::AddMetrics(telemetry::Registry& registry) const {
  registry.AddSamples({"culvert_certificate_expiry_timestamp_seconds",
                       "When the certificate in use expires.", telemetry::MetricType::kGauge},
                      [this] { return ExpirySamples(*manager_); });
  registry.AddValue({"culvert_certificates_issued_total", "Certificates received."},
                    [this] { return static_cast<double>(manager_->stats().fetches_succeeded); });
  registry.AddValue(
      {"culvert_certificate_failures_total", "Failed requests for a certificate or its renewal."},
      [this] { return static_cast<double>(manager_->stats().fetches_failed); });
}

void Certificates::Follow(const mesh::Update& update) {
  for (const SpiffeId& id : update.identities_to_forget) manager_->Forget(id);
  for (const SpiffeId& id : update.identities_to_prefetch) manager_->Prefetch(id);
}

}  // namespace culvert::app
