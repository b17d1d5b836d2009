// Tunnels that peers dial to a pod.
#pragma once

#include <memory>

#include "base/address.h"
#include "base/unique_fd.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/connection_path.h"

namespace culvert::proxy {

// Takes a socket from the HBONE listener.
void AcceptTunnel(ServedPod& pod, UniqueFd socket, const SocketAddress& peer);
// Resumes a tunnel that was imported.
void AdoptTunnel(ServedPod& pod, const Ends& ends, std::unique_ptr<hbone::Tunnel> tunnel);

}  // namespace culvert::proxy
