// One call, on gRPC's core API, which lets a large message be freed piece by piece.
#pragma once

#include <memory>
#include <string_view>

#include "control/channel.h"
#include "control/grpc/connection.h"

namespace culvert::control {

[[nodiscard]] std::unique_ptr<Call> StartGrpcCall(const ChannelContext& context,
                                                  std::shared_ptr<Connection> connection,
                                                  std::string_view method, CallHandlers handlers);

}  // namespace culvert::control
