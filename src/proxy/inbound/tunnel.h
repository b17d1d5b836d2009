// Tunnels that peers dial to a pod.
#pragma once

#include <memory>

#include "base/address.h"
#include "base/unique_fd.h"
#include "proxy/connection/arrival.h"
#include "proxy/pod/served_pod.h"

namespace culvert::proxy {

// For a socket from the HBONE listener.
void AcceptTunnel(ServedPod& pod, UniqueFd socket, const SocketAddress& peer);
// Resumes a tunnel that was imported.
void AdoptTunnel(ServedPod& pod, const Ends& ends, std::unique_ptr<hbone::Tunnel> tunnel);
// Of a tunnel that came from either of these.
[[nodiscard]] Ends EndsOfAccepted(const hbone::Tunnel& tunnel);

}  // namespace culvert::proxy
