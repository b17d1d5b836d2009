#include "app/certificates.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/text.h"
#include "control/grpc/channel.h"
#include "identity/istio_ca.h"

namespace culvert::app {
namespace {

// Every node sees new roots at about the same time. At this pace a full node takes a few minutes.
constexpr Duration kRootChangePace = std::chrono::seconds(2);

double ExpiryOf(const identity::Validity& validity) {
  const auto expiry = floor<std::chrono::seconds>(validity.not_after);
  return static_cast<double>(expiry.time_since_epoch().count());
}

double LifetimeOf(const identity::Validity& validity) {
  return static_cast<double>(validity.lifetime().count());
}

using Measure = double (*)(const identity::Validity&);

void CollectLeaves(const identity::Manager& manager, Measure measure, telemetry::Gauges& family) {
  for (const identity::CertificateStatus& status : manager.Certificates()) {
    if (status.path.empty()) continue;
    family.Add({{"identity", status.identity.uri()}}).Set(measure(status.path.front()));
  }
}

// Of CAs that share a name, the first to expire counts.
void CollectCas(const identity::Manager& manager, Measure measure, telemetry::Gauges& family) {
  std::vector<identity::Validity> all;
  for (const identity::CertificateStatus& status : manager.Certificates()) {
    if (!status.path.empty()) all.insert(all.end(), status.path.begin() + 1, status.path.end());
  }
  std::ranges::sort(all, std::greater(), &identity::Validity::not_after);
  for (const identity::Validity& ca : all) {
    family.Add({{"kind", std::string(KindName(ca.kind))}, {"name", Printable(ca.name)}})
        .Set(measure(ca));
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
    revocations_ = std::make_unique<identity::RevocationWatch>(thread_.io(), settings.crl_path,
                                                               [this](const auto& list) {
                                                                 workers_.SetRevocations(list);
                                                                 manager_->SetRevocations(list);
                                                               });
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

Result<> Certificates::CheckFitToSucceed(const config::CertificateSettings& settings,
                                         const SpiffeId* identity) const {
  if (revocations_ && !revocations_->current()) {
    return FailWith("CRL_PATH", *revocations_->status().failure);
  }
  if (settings.source != config::CertificateSource::kFiles) return {};
  const identity::CredentialsResult own =
      identity::ReadPemFiles(settings.files, settings.request.tls_policy);
  if (!own) return std::unexpected(own.error());
  if (identity != nullptr && (*own)->identity() != *identity) {
    return Fail("{} is for {}, not {}", settings.files.chain, (*own)->identity().uri(),
                identity->uri());
  }
  const Result<> works = manager_->AssessNow(**own).works;
  return works ? works : FailWith(settings.files.chain, works.error());
}

Result<> Certificates::CheckAllWork() const {
  for (const identity::CertificateStatus& status : manager_->Certificates()) {
    const std::string context = "no working certificate for " + status.identity.uri();
    if (!status.state) return Fail("{}: its issuer has not answered", context);
    if (!*status.state) return FailWith(context, status.state->error());
    if (status.defect) return FailWith(context, *status.defect);
  }
  return {};
}

std::optional<identity::RevocationStatus> Certificates::revocations() const {
  return revocations_ ? std::optional(revocations_->status()) : std::nullopt;
}

void Certificates::AddMetrics(telemetry::Registry& registry) const {
  const auto add = [&](const char* name, const char* help, auto collect, Measure measure) {
    registry.AddCollector<prometheus::Gauge>(name, help,
                                             [this, collect, measure](telemetry::Gauges& family) {
                                               collect(*manager_, measure, family);
                                             });
  };
  add("culvert_certificate_expiry_timestamp_seconds",
      "When the latest certificate expires, or expired.", CollectLeaves, ExpiryOf);
  add("culvert_certificate_lifetime_seconds", "The whole lifetime of that certificate.",
      CollectLeaves, LifetimeOf);
  add("culvert_ca_expiry_timestamp_seconds",
      "When a root or intermediate that our certificates depend on expires.", CollectCas, ExpiryOf);
  add("culvert_ca_lifetime_seconds", "The whole lifetime of that root or intermediate.", CollectCas,
      LifetimeOf);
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
