#include "admin/views/config_dump.h"

#include <fmt/chrono.h>
#include <openssl/evp.h>

#include <array>
#include <chrono>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "admin/views/json_writer.h"
#include "admin/views/mesh_json.h"
#include "admin/views/step_queue.h"
#include "base/bytes.h"
#include "base/pinned.h"
#include "base/text.h"
#include "tls/handshake/credentials.h"

namespace culvert::admin {
namespace {

// A piece ends at whichever of these limits comes first. A step handles one record.
constexpr std::size_t kDumpPieceBytes = 32 * kKiB;
constexpr int kDumpPieceSteps = 500;

std::string Base64(std::string_view text) {
  std::vector<std::uint8_t> encoded((text.size() + 2) / 3 * 4 + 1);
  EVP_EncodeBlock(encoded.data(), AsBytes(text).data(), static_cast<int>(text.size()));
  return {encoded.begin(), encoded.end() - 1};
}

std::string DumpTime(WallTime time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
}

void WriteChain(JsonWriter& json, const std::vector<tls::CertificateInfo>& chain) {
  json.Array(chain, [&](const tls::CertificateInfo& certificate) {
    json.BeginObject();
    json.Key("expirationTime").Text(DumpTime(certificate.not_after));
    json.Key("pem").Text(Base64(certificate.pem));
    json.Key("serialNumber").Text(certificate.serial_number);
    json.Key("validFrom").Text(DumpTime(certificate.not_before));
    json.EndObject();
  });
}

void WriteCertificate(JsonWriter& json, const identity::CertificateStatus& status) {
  static const std::vector<tls::CertificateInfo> kNone;
  const tls::Credentials* held = nullptr;
  std::string state = "Initializing";
  if (status.state) {
    const identity::CredentialsResult& result = *status.state;
    held = result ? result->get() : nullptr;
    state = result ? "Available" : "Unavailable: " + result.error().message;
  }
  json.BeginObject();
  WriteChain(json.Key("certChain"), held != nullptr ? held->chain() : kNone);
  json.Key("identity").Text(status.identity.uri());
  WriteChain(json.Key("rootCerts"), held != nullptr ? held->roots() : kNone);
  json.Key("state").Text(state);
  json.EndObject();
}

void WriteConnection(JsonWriter& json, const proxy::ConnectionStatus& connection) {
  constexpr std::array<std::string_view, 3> kProtocols = {"TCP", "HBONE", "DOUBLEHBONE"};
  json.BeginObject();
  json.Key("actualDst").Text(connection.actual_destination.ToString());
  json.Key("originalDst").TextOrNull(connection.original_destination);
  json.Key("protocol").Text(kProtocols.at(std::to_underlying(connection.protocol)));
  json.Key("src").Text(connection.source.ToString());
  json.EndObject();
}

// Collects pointers to what a ForEach function of the snapshot visits. It reads no record, so it
// takes about a millisecond for 100,000.
template <typename Record>
std::vector<const Record*> Gather(
    const mesh::Snapshot& mesh,
    void (mesh::Snapshot::*for_each)(const std::function<void(const Record&)>&) const) {
  std::vector<const Record*> records;
  (mesh.*for_each)([&](const Record& record) { records.push_back(&record); });
  return records;
}

class ConfigDump : Pinned {
 public:
  explicit ConfigDump(DumpInput input) : input_(std::move(input)), mesh_(input_.mesh.get()) {
    json_.BeginObject();
    Array("certificates", [this] { Certificates(); });
    steps_.Then([this] { json_.Key("config").Raw(input_.config); });
    Array("policies", [this] { Policies(); });
    Array("services", [this] { Services(); });
    Object("stagedServices", [this] { StagedServices(); });
    Object("staticConfig", [this] { StaticConfig(); });
    steps_.Then([this] { json_.Key("version").Raw(input_.version); });
    if (input_.pods) Object("workloadState", [this, pods = &*input_.pods] { Pods(*pods); });
    Array("workloads", [this] { Workloads(); });
    steps_.Then([this] { json_.EndObject(); });
  }

  bool Next(std::string& out) {
    bool more = true;
    for (int step = 0; more && step < kDumpPieceSteps; ++step) {
      more = steps_.Advance();
      if (json_.pending_bytes() >= kDumpPieceBytes) break;
    }
    out += json_.Take();
    return more;
  }

 private:
  using Connections = std::vector<const proxy::ConnectionStatus*>;

  void Array(std::string_view key, StepQueue::Step items) {
    steps_.Then([this, key] { json_.Key(key).BeginArray(); });
    steps_.Then(std::move(items));
    steps_.Then([this] { json_.EndArray(); });
  }

  void Object(std::string_view key, StepQueue::Step members) {
    steps_.Then([this, key] { json_.Key(key).BeginObject(); });
    steps_.Then(std::move(members));
    steps_.Then([this] { json_.EndObject(); });
  }

  void Certificates() {
    steps_.EachSorted(std::move(input_.certificates), &identity::CertificateStatus::identity,
                      [this](const auto& status) { WriteCertificate(json_, status); });
  }

  void Policies() {
    steps_.EachSorted(Gather(*mesh_, &mesh::Snapshot::ForEachPolicy), &mesh::Policy::Key,
                      [this](const mesh::Policy* policy) { WritePolicy(json_, *policy); });
  }

  void Services() {
    const auto key = [](const mesh::Service* service) {
      return std::pair(service->hostname.view(), service->ns.view());
    };
    steps_.EachSorted(
        Gather(*mesh_, &mesh::Snapshot::ForEachService), key, [this](const mesh::Service* service) {
          BeginService(json_, *service);
          std::vector<mesh::Endpoint> endpoints;
          mesh_->ForEachEndpoint(*service, [&](const auto& it) { endpoints.push_back(it); });
          Endpoints(std::move(endpoints));
          steps_.Then([this, service] { EndService(json_, *service); });
        });
  }

  void Endpoints(std::vector<mesh::Endpoint> endpoints) {
    steps_.EachSorted(
        std::move(endpoints),
        [](const mesh::Endpoint& it) { return std::string_view(it.workload->uid); },
        [this](const mesh::Endpoint& it) { WriteEndpoint(json_.Key(it.workload->uid), it); });
  }

  // Writes the members of services that have not arrived.
  void StagedServices() {
    steps_.Each(Gather(*mesh_, &mesh::Snapshot::ForEachWorkload),
                [this](const mesh::Workload* workload) {
                  for (const mesh::Membership& in : workload->services) {
                    if (mesh_->FindService(in.service.ns, in.service.hostname) != nullptr) continue;
                    staged_[in.service.ToString()].push_back({workload, &in});
                  }
                });
    steps_.Then([this] {
      for (auto& entry : staged_) {
        Object(entry.first, [this, &entry] { Endpoints(std::move(entry.second)); });
      }
    });
  }

  void StaticConfig() {
    const auto each = [this](std::string_view section, const std::set<std::string>& keys,
                             const std::function<void(std::string_view)>& write) {
      Array(section, [this, &keys, write] {
        steps_.Each(std::vector<std::string_view>(keys.begin(), keys.end()), write);
      });
    };
    each("policies", input_.local_records.policies, [this](std::string_view key) {
      if (const mesh::Policy* policy = mesh_->FindPolicy(key)) WritePolicy(json_, *policy);
    });
    each("services", input_.local_records.services, [this](std::string_view key) {
      const std::string_view ns = TakeUntil(key, '/');
      if (const mesh::Service* service = mesh_->FindService(ns, key)) {
        BeginService(json_, *service);
        EndService(json_, *service);
      }
    });
    each("workloads", input_.local_records.workloads, [this](std::string_view uid) {
      const mesh::Workload* workload = mesh_->FindWorkload(uid);
      if (workload != nullptr) WriteWorkload(json_, *workload, Memberships::kWithPorts);
    });
  }

  void Pods(const std::vector<DumpedPod>& pods) {
    Connections all;
    for (const proxy::ConnectionStatus& connection : input_.connections) all.push_back(&connection);
    steps_.Each(std::move(all), [this](const proxy::ConnectionStatus* connection) {
      connections_[{connection->pod_uid, connection->inbound}].push_back(connection);
    });
    steps_.EachSorted(
        pods, [](const DumpedPod& pod) { return std::string_view(pod.info.uid); },
        [this](const DumpedPod& pod) { Pod(pod); });
  }

  void Pod(const DumpedPod& pod) {
    json_.Key(pod.info.uid).BeginObject();
    if (pod.up) {
      Object("connections", [this, uid = pod.info.uid] {
        ConnectionList("inbound", std::move(connections_[{uid, true}]));
        ConnectionList("outbound", std::move(connections_[{uid, false}]));
      });
    }
    steps_.Then([this, pod] {
      json_.Key("info").BeginObject();
      json_.Key("name").Text(pod.info.name);
      json_.Key("namespace").Text(pod.info.ns);
      json_.Key("serviceAccount").Text(pod.info.service_account);
      json_.EndObject();
      json_.Key("state").Text(pod.up ? "Up" : "Pending");
      json_.EndObject();
    });
  }

  void ConnectionList(std::string_view key, Connections connections) {
    Array(key, [this, connections = std::move(connections)]() mutable {
      steps_.Each(std::move(connections), [this](const auto* it) { WriteConnection(json_, *it); });
    });
  }

  void Workloads() {
    steps_.EachSorted(
        Gather(*mesh_, &mesh::Snapshot::ForEachWorkload),
        [](const mesh::Workload* workload) { return std::string_view(workload->uid); },
        [this](const mesh::Workload* it) { WriteWorkload(json_, *it, Memberships::kKeys); });
  }

  DumpInput input_;
  const mesh::Snapshot* mesh_;
  std::map<std::string, std::vector<mesh::Endpoint>> staged_;
  std::map<std::pair<std::string, bool>, Connections> connections_;  // The bool means inbound.
  JsonWriter json_;
  StepQueue steps_;
};

}  // namespace

std::move_only_function<bool(std::string&)> StreamConfigDump(DumpInput input) {
  return [dump = std::make_unique<ConfigDump>(std::move(input))](std::string& out) {
    return dump->Next(out);
  };
}

}  // namespace culvert::admin
