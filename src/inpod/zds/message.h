// The packets of ZDS, the protocol of Istio's CNI node agent.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/unique_fd.h"
#include "inpod/pod.h"

namespace culvert::inpod {

// Neither side reads a longer packet.
inline constexpr std::size_t kMaxZdsPacketBytes = 1024;

struct ZdsPacket {
  std::string bytes;  // It is empty at the end of the connection.
  std::vector<UniqueFd> descriptors;
  bool truncated = false;
};

struct ZdsRequest {
  enum class Kind : std::uint8_t { kAdd, kKeep, kDelete, kSnapshotSent };

  Kind kind = Kind::kAdd;
  PodInfo pod;     // Only an add has more than the uid.
  UniqueFd netns;  // Only an add has one. It may be any kind of file.
};

// Never blocks. With nothing to read, the error's code is EAGAIN.
[[nodiscard]] Result<ZdsPacket> ReceiveZdsPacket(int socket);
[[nodiscard]] Result<ZdsRequest> DecodeZdsRequest(ZdsPacket packet);

[[nodiscard]] std::string EncodeZdsHello();
// An empty `error` is success. A long one is cut to fit.
[[nodiscard]] std::string EncodeZdsAck(std::string_view error);

}  // namespace culvert::inpod
