// Tunnels that peers dial to a pod.
#pragma once

#include "base/address.h"
#include "base/unique_fd.h"
#include "proxy/served_pod.h"

namespace culvert::proxy {

// For a socket from the HBONE listener.
void AcceptTunnel(ServedPod& pod, UniqueFd socket, const SocketAddress& peer);

}  // namespace culvert::proxy
