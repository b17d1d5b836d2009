// The type that says why a connection or a tunnel failed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace culvert {

enum class Reason : std::uint8_t {
  kPolicyDeny,         // A DENY policy matched.
  kPolicyNoAllow,      // ALLOW policies apply, and none matched.
  kPlaintextToStrict,  // The client sent plaintext where mutual TLS is required.
  kPolicyMissing,      // A policy that the workload names has not arrived.
  kPeerDenied,         // The peer answered a CONNECT with 401 or 403.
  kPeerIdentity,       // The peer proved an identity that we do not accept.
  kRevoked,            // A certificate on the peer's path is revoked.
  kTls,                // TLS failed in any other way.
  kNoRoute,            // The mesh has no way to the destination.
  kNoWorkload,         // The control plane has not described the pod.
  kNoCertificate,      // The pod has no usable certificate.
  kBadRequest,         // The client's request is malformed.
  kOverloaded,         // The proxy lacks memory or descriptors.
  // The metrics count all that follow as "unreachable".
  kRefused,      // Nothing listens on the port.
  kUnanswered,   // The SYN to a peer's HBONE port got no answer, as when a NetworkPolicy drops it.
  kTimeout,      // Any other wait ran out.
  kReset,        // The application at the far end reset the connection, or closed it for reading.
  kProtocol,     // The peer broke the rules of HTTP/2.
  kSourceTaken,  // Another connection to the destination has the source address and port.
  kUnreachable,
};

// Returns the reason's label in the metrics, `culvert status` and `culvert explain`.
[[nodiscard]] std::string_view ToString(Reason reason);
// Tells whether the metrics count the reason as "unreachable".
[[nodiscard]] inline bool IsUnreachable(Reason reason) { return reason >= Reason::kRefused; }
// Tells whether one of this proxy's own authorization decisions is the reason.
[[nodiscard]] bool IsPolicyDenial(Reason reason);

// Where the fault lies, as seen from the connection that reports it.
enum class Side : std::uint8_t {
  kLocal,   // This proxy gave up or refused.
  kPeer,    // The other end of the TCP connection failed, or the path to it did.
  kBeyond,  // The tunnel to the peer works. One stream failed, or something behind the peer did.
};

// What a client that has sent nothing yet may try next.
enum class Retry : std::uint8_t {
  kNever,
  kOtherEndpoint,
  kOtherTunnel,  // The peer did not act on the request, so the same endpoint may still serve it.
};

// The code that notices a failure makes one of these. Logs, metrics, response flags and retries
// read its fields, and none of them looks at the errno.
struct Failure {
  Reason reason = Reason::kUnreachable;
  Side side = Side::kLocal;
  Retry retry = Retry::kNever;
  std::string message;  // It may quote others' text, so escape it on output.
  int code = 0;         // The errno of the system call that failed, or 0.

  // The proxy itself refuses or gives up, so no other endpoint would do better.
  [[nodiscard]] static Failure Local(Reason reason, std::string message);
  // Each blames one endpoint, so another may work.
  [[nodiscard]] static Failure OfPeer(Reason reason, std::string message);
  [[nodiscard]] static Failure Beyond(Reason reason, std::string message);
  // Classifies the errno of a call on a TCP socket.
  [[nodiscard]] static Failure OfSocket(int code);

  // Returns a copy whose message is "<context>: <message>".
  [[nodiscard]] Failure Prefixed(std::string_view context) const;
};

}  // namespace culvert
