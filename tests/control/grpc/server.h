// A real gRPC server, with gRPC's own TLS, that plays one script for each call in turn.
#pragma once

#include <grpc/grpc.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "base/pinned.h"
#include "tests/support/test_pki.h"

namespace culvert::test {

// Each operation blocks.
class ServerCall : Pinned {
 public:
  ServerCall(grpc_call* call, const grpc_call_details& details, const grpc_metadata_array& headers,
             grpc_completion_queue* queue)
      : call_(call), details_(details), headers_(headers), queue_(queue) {}

  [[nodiscard]] std::string method() const;
  [[nodiscard]] std::string authority() const;
  [[nodiscard]] std::string peer() const;  // It differs between connections.
  // A missing header reads "absent".
  [[nodiscard]] std::string Header(std::string_view name) const;

  std::optional<std::string> Read();
  bool Write(std::string_view message);
  void Finish(grpc_status_code status, const char* text = "");
  bool Run(const grpc_op& op);

 private:
  grpc_call* call_;
  const grpc_call_details& details_;
  const grpc_metadata_array& headers_;
  grpc_completion_queue* queue_;
};

class GrpcServer : Pinned {
 public:
  using Script = std::function<void(ServerCall&)>;

  // Listens on a free port of 127.0.0.1.
  GrpcServer(const Leaf& leaf, Script script);
  // Listens on a Unix socket, without TLS.
  GrpcServer(const std::string& unix_socket, Script script);
  ~GrpcServer();

  [[nodiscard]] std::uint16_t port() const { return port_; }

 private:
  explicit GrpcServer(Script script);
  void Listen(const std::string& address, grpc_server_credentials* credentials);
  bool ServeOne();

  Script script_;
  grpc_server* server_;
  grpc_completion_queue* queue_;
  std::uint16_t port_ = 0;
  std::thread thread_;
};

}  // namespace culvert::test
