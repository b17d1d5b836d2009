// Outbound connections that the pod's firewall rules have redirected to the proxy.
#pragma once

#include "base/address.h"
#include "base/unique_fd.h"
#include "proxy/pod/served_pod.h"

namespace culvert::proxy {

// Takes a socket from the outbound listener, which was on its way to `target`.
void AcceptOutbound(ServedPod& pod, UniqueFd socket, const SocketAddress& peer,
                    const SocketAddress& target, Affinity::Use affinity);

}  // namespace culvert::proxy
