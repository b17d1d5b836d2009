#include "tests/control/grpc/server.h"

#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>

#include <span>
#include <utility>

#include "base/bytes.h"
#include "base/check.h"

// ThreadSanitizer cannot see how gRPC orders its threads, and this server's TLS runs on them. A
// suppressed race is still worked out, for each word of each message, which takes many minutes. So
// in this program the calls that these uninstrumented libraries make into libc are not tracked.
// NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*,readability-identifier-naming,misc-use-internal-linkage)
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libcrypto.so\n"
         "called_from_lib:libgpr.so\n"
         "called_from_lib:libgrpc.so\n"
         "called_from_lib:libssl.so\n";
}

// NOLINTBEGIN(*-union-access): gRPC's operations and slices are C unions.
namespace culvert::test {
namespace {

std::string SliceText(const grpc_slice& slice) {
  return std::string(AsText({GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice)}));
}

bool AwaitTag(grpc_completion_queue* queue, void* tag) {
  return grpc_completion_queue_pluck(queue, tag, gpr_inf_future(GPR_CLOCK_MONOTONIC), nullptr)
             .success != 0;
}

}  // namespace

std::string ServerCall::method() const { return SliceText(details_.method); }
std::string ServerCall::authority() const { return SliceText(details_.host); }

std::string ServerCall::peer() const {
  char* text = grpc_call_get_peer(call_);
  std::string peer = text;
  gpr_free(text);
  return peer;
}

std::string ServerCall::Header(std::string_view name) const {
  for (const grpc_metadata& header : std::span(headers_.metadata, headers_.count)) {
    if (SliceText(header.key) == name) return SliceText(header.value);
  }
  return "absent";
}

bool ServerCall::Run(const grpc_op& op) {
  return grpc_call_start_batch(call_, &op, 1, this, nullptr) == GRPC_CALL_OK &&
         AwaitTag(queue_, this);
}

std::optional<std::string> ServerCall::Read() {
  grpc_byte_buffer* buffer = nullptr;
  grpc_op op{.op = GRPC_OP_RECV_MESSAGE};
  op.data.recv_message.recv_message = &buffer;
  if (!Run(op) || buffer == nullptr) return std::nullopt;
  std::string message;
  const grpc_slice_buffer& slices = buffer->data.raw.slice_buffer;
  for (const grpc_slice& slice : std::span(slices.slices, slices.count))
    message += SliceText(slice);
  grpc_byte_buffer_destroy(buffer);
  return message;
}

bool ServerCall::Write(std::string_view message) {
  grpc_slice slice = grpc_slice_from_copied_buffer(message.data(), message.size());
  grpc_op op{.op = GRPC_OP_SEND_MESSAGE};
  op.data.send_message.send_message = grpc_raw_byte_buffer_create(&slice, 1);
  const bool sent = Run(op);
  grpc_byte_buffer_destroy(op.data.send_message.send_message);
  grpc_slice_unref(slice);
  return sent;
}

void ServerCall::Finish(grpc_status_code status, const char* text) {
  grpc_slice details = grpc_slice_from_static_string(text);
  grpc_op op{.op = GRPC_OP_SEND_STATUS_FROM_SERVER};
  op.data.send_status_from_server.status = status;
  op.data.send_status_from_server.status_details = &details;
  Run(op);
}

GrpcServer::GrpcServer(Script script)
    : script_(std::move(script)),
      server_((grpc_init(), grpc_server_create(nullptr, nullptr))),
      queue_(grpc_completion_queue_create_for_pluck(nullptr)) {
  grpc_server_register_completion_queue(server_, queue_, nullptr);
}

GrpcServer::GrpcServer(const Leaf& leaf, Script script) : GrpcServer(std::move(script)) {
  grpc_ssl_pem_key_cert_pair pair{leaf.key_pem.c_str(), leaf.chain_pem.c_str()};
  Listen("127.0.0.1:0", grpc_ssl_server_credentials_create(nullptr, &pair, 1, 0, nullptr));
}

GrpcServer::GrpcServer(const std::string& unix_socket, Script script)
    : GrpcServer(std::move(script)) {
  Listen("unix:" + unix_socket, grpc_insecure_server_credentials_create());
}

GrpcServer::~GrpcServer() {
  grpc_server_shutdown_and_notify(server_, queue_, this);
  grpc_server_cancel_all_calls(server_);
  AwaitTag(queue_, this);
  thread_.join();
  grpc_server_destroy(server_);
  grpc_completion_queue_shutdown(queue_);
  grpc_completion_queue_destroy(queue_);
}

void GrpcServer::Listen(const std::string& address, grpc_server_credentials* credentials) {
  port_ =
      static_cast<std::uint16_t>(grpc_server_add_http2_port(server_, address.c_str(), credentials));
  grpc_server_credentials_release(credentials);
  CULVERT_CHECK(port_ != 0);
  grpc_server_start(server_);
  thread_ = std::thread([this] {
    while (ServeOne()) {
    }
  });
}

bool GrpcServer::ServeOne() {
  grpc_call* raw = nullptr;
  grpc_call_details details{};
  grpc_metadata_array headers{};
  const bool accepted = grpc_server_request_call(server_, &raw, &details, &headers, queue_, queue_,
                                                 &details) == GRPC_CALL_OK &&
                        AwaitTag(queue_, &details);
  if (accepted) {
    ServerCall call(raw, details, headers, queue_);
    call.Run({.op = GRPC_OP_SEND_INITIAL_METADATA});
    script_(call);
    grpc_call_unref(raw);
  }
  grpc_call_details_destroy(&details);
  grpc_metadata_array_destroy(&headers);
  return accepted;
}

}  // namespace culvert::test
// NOLINTEND(*-union-access)
