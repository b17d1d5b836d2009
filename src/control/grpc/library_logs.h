#pragma once

namespace culvert::control {

// Sends what gRPC and protobuf would print to our log, under the targets "grpc" and "protobuf".
// Call it before either is used. Repeats are harmless.
void RouteLibraryLogs();

}  // namespace culvert::control
