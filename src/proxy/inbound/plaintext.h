// Connections that reach a pod from outside the mesh.
#pragma once

#include "base/address.h"
#include "base/unique_fd.h"
#include "proxy/pod/served_pod.h"

namespace culvert::proxy {

// Takes a socket from the plaintext listener.
void AcceptPlaintext(ServedPod& pod, UniqueFd socket, const SocketAddress& peer);

}  // namespace culvert::proxy
