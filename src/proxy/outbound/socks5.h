// Outbound connections whose target is named by SOCKS5, in place of being captured.
#pragma once

#include "base/address.h"
#include "base/unique_fd.h"
#include "proxy/pod/served_pod.h"

namespace culvert::proxy {

// Takes a socket from a SOCKS5 listener, on the worker that has the pod's DNS server.
void AcceptSocks5(ServedPod& pod, UniqueFd socket, const SocketAddress& peer);

}  // namespace culvert::proxy
