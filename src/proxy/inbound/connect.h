// Connections that reach a pod as a CONNECT request on a peer's tunnel.
#pragma once

#include <memory>

#include "hbone/stream.h"
#include "hbone/tunnel.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/connection_path.h"

namespace culvert::proxy {

// Takes a request that came on `tunnel`, whose TCP connection has these `ends`.
void AcceptConnect(ServedPod& pod, const Ends& ends, const std::shared_ptr<hbone::Tunnel>& tunnel,
                   io::Handle<hbone::Stream> stream);

}  // namespace culvert::proxy
