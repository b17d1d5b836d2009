// The cluster that every seed uses: its pods, each node's view of the mesh, and the certificates.
//
// Node 0 has the pod `a`. Node 1 has the pod `b`, and a network gateway that leads to `b`. Each
// connection of a run dials a port of its own, by which its server recognises it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/spiffe_id.h"
#include "mesh/snapshot.h"
#include "tls/handshake/credentials.h"

namespace culvert::simulation {

inline constexpr std::uint16_t kMaxConnections = 8;
inline constexpr std::uint16_t kFirstPort = 8000;
inline constexpr std::uint16_t kFirstDeniedPort = 9000;  // A policy denies the ports from here on.
// The gateway's application listens here, and passes connections on to the HBONE port of `b`.
inline constexpr std::uint16_t kGatewayPort = 7000;

struct PodSpec {
  std::string name;
  IpAddress ip;
  SpiffeId identity;
  std::shared_ptr<const tls::Credentials> credentials;
};

struct NodeSpec {
  std::vector<PodSpec> pods;  // The first has the applications.
  // In the second, the other node's pod has a native tunnel, so streams to it get widened windows.
  std::array<std::shared_ptr<const mesh::Snapshot>, 2> meshes;
};

struct Cluster {
  // The first call makes the certificates, with OpenSSL's randomness.
  [[nodiscard]] static const Cluster& Get();

  std::array<NodeSpec, 2> nodes;
  IpAddress gateway;
  IpAddress outside;            // It is no part of the mesh.
  IpAddress service;            // Its endpoints are `b` and `refusing_endpoint`.
  IpAddress refusing_endpoint;  // Nothing listens there.
  IpAddress remote_service;     // Node 0 sees its endpoint on another network, behind the gateway.
};

}  // namespace culvert::simulation
