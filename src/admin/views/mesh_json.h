// The mesh's records in the form of ztunnel's dump, which istioctl reads. Keys are in sorted order.
#pragma once

#include <cstdint>

#include "admin/views/json_writer.h"
#include "mesh/model.h"
#include "mesh/policy.h"

namespace culvert::admin {

// How a workload lists its services: by key, or with their ports as the local configuration does.
enum class Memberships : std::uint8_t { kKeys, kWithPorts };

void WriteWorkload(JsonWriter& json, const mesh::Workload& workload, Memberships form);
void WriteEndpoint(JsonWriter& json, const mesh::Endpoint& endpoint);
// A service's endpoints go between these two, each under its uid.
void BeginService(JsonWriter& json, const mesh::Service& service);
void EndService(JsonWriter& json, const mesh::Service& service);

void WritePolicy(JsonWriter& json, const mesh::Policy& policy);
void WriteRule(JsonWriter& json, const mesh::Rule& rule);

}  // namespace culvert::admin
