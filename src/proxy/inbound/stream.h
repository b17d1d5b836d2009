// Connections that reach a pod through a peer's tunnel.
#pragma once

#include "hbone/stream.h"
#include "proxy/connection/arrival.h"
#include "proxy/pod/served_pod.h"

namespace culvert::proxy {

// For a request on the tunnel whose TCP connection has these ends.
void AcceptStream(ServedPod& pod, const Ends& ends, io::Handle<hbone::Stream> stream);

}  // namespace culvert::proxy
