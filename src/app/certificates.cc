#include "app/certificates.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "control/grpc/channel.h"
#include "identity/istio_ca.h"

namespace culvert::app {
namespace {

// Every node sees new roots at about the same time. At this pace a full node takes a few minutes.
constexpr Duration kRootChangePace = std::chrono::seconds(2);

void CollectExpiries(const identity::Manager& manager, telemetry::Gauges& family) {
  for (const identity::CertificateStatus& status : manager.Certificates()) {
    if (!status.state || !*status.state) continue;
    const auto expiry = floor<std::chrono::seconds>((**status.state)->not_after());
    family.Add({{"identity", status.identity.uri()}})
        .Set(static_cast<double>(expiry.time_since_epoch().count()));
  }
}

}  // namespace

Result<> Certificates::Start(const config::CertificateSettings& settings) {
  if (Result<> started = StartSource(settings); !started) return started;
  identity::Observer observer;
  observer.on_update = [this](const SpiffeId& id, const identity::CredentialsResult& result) {
    workers_.SetCredentials(id, result);
  };
  observer.on_forget = [this](const SpiffeId& id) { workers_.ForgetCredentials(id); };
  observer.on_roots_expected = [this](const SpiffeId& id, const tls::RootsPtr& roots) {
    workers_.ExpectRoots(id, roots);
  };
  manager_ = std::make_unique<identity::Manager>(thread_.scheduler(), *source_, std::move(observer),
                                                 RandomSeed());
  if (!settings.crl_path.empty()) {
    revocations_ = std::make_unique<identity::RevocationWatch>(
        thread_.io(), settings.crl_path, [this](const auto& list) { OnRevocations(list); });
  }
  return {};
}

Result<> Certificates::StartSource(const config::CertificateSettings& settings) {
  const tls::Policy& policy = settings.request.tls_policy;
  if (settings.source == config::CertificateSource::kFiles) {
    auto files = identity::WatchPemFiles(thread_.io(), settings.files, policy);
    if (!files) return FailWith("CULVERT_CERT_SOURCE=files", files.error());
    source_ = std::move(*files);
    return {};
  }
  const bool spire = settings.source == config::CertificateSource::kSpire;
  auto channel = control::MakeGrpcChannel(
      thread_.io(), spire ? identity::SpireChannelOptions(settings.spire_socket) : settings.ca);
  if (!channel) return FailWith("CA", channel.error());
  channel_ = std::move(*channel);
  if (spire) {
    source_ = identity::MakeSpire(settings.spire_api, thread_.scheduler(), *channel_, policy,
                                  RandomSeed());
    return {};
  }
  source_ = identity::MakeIstioCa(*channel_, settings.request);
  // The roots for peers come only with a certificate. This file changes when those roots do.
  if (const std::optional<std::string> path = control::RootsPath(settings.ca.roots)) {
    root_watch_ = control::WatchFile(thread_.io(), *path, control::kFileDebounce, [this] {
      log::Info(log::kIdentity, "the CA's root file has changed: renewing every certificate");
      manager_->RenewAll(kRootChangePace);
    });
  }
  return {};
}

void Certificates::OnRevocations(const std::shared_ptr<const tls::RevocationList>& list) {
  workers_.SetRevocations(list);
  for (const identity::CertificateStatus& status : manager_->Certificates()) {
    if (!status.state || !*status.state) continue;
    if (const Result<> good = identity::CheckNotRevoked(***status.state, *list); !good) {
      log::Warn(log::kIdentity, "renewing our own certificate: {}", good.error().message);
      manager_->Renew(status.identity);
    }
  }
}

void Certificates::AddMetrics(telemetry::Registry& registry) const {
  registry.AddCollector<prometheus::Gauge>(
      "culvert_certificate_expiry_timestamp_seconds", "When the certificate in use expires.",
      [this](telemetry::Gauges& family) { CollectExpiries(*manager_, family); });
  registry.AddValue({"culvert_certificates_issued_total", "Certificates received."},
                    [this] { return static_cast<double>(manager_->stats().fetches_succeeded); });
  registry.AddValue(
      {"culvert_certificate_failures_total", "Failed requests for a certificate or its renewal."},
      [this] { return static_cast<double>(manager_->stats().fetches_failed); });
  if (!revocations_) return;
  registry.AddValue({"culvert_crl_valid", "Whether the file at CRL_PATH, as it is now, was loaded.",
                     telemetry::MetricType::Gauge},
                    [this] { return revocations_->current() ? 1 : 0; });
}

bool Certificates::Complete() const {
  return std::ranges::all_of(
      manager_->Certificates(),
      [](const identity::CertificateStatus& status) { return status.state && *status.state; });
}

void Certificates::Follow(const mesh::Update& update) {
  for (const SpiffeId& id : update.identities_to_forget) manager_->Forget(id);
  for (const SpiffeId& id : update.identities_to_prefetch) manager_->Prefetch(id);
}

}  // namespace culvert::app
