#include "base/failure.h"

#include <cerrno>
#include <utility>

#include "base/error.h"

namespace culvert {

std::string_view ToString(Reason reason) {
  switch (reason) {
    case Reason::kPolicyDeny:
      return "policy_deny";
    case Reason::kPolicyNoAllow:
      return "policy_no_allow";
    case Reason::kPlaintextToStrict:
      return "plaintext_to_strict";
    case Reason::kPolicyMissing:
      return "policy_missing";
    case Reason::kPeerDenied:
      return "peer_denied";
    case Reason::kPeerIdentity:
      return "peer_identity";
    case Reason::kRevoked:
      return "revoked";
    case Reason::kTls:
      return "tls";
    case Reason::kNoRoute:
      return "no_route";
    case Reason::kNoWorkload:
      return "no_workload";
    case Reason::kNoCertificate:
      return "no_certificate";
    case Reason::kBadRequest:
      return "bad_request";
    case Reason::kOverloaded:
      return "overloaded";
    case Reason::kRefused:
    case Reason::kUnanswered:
    case Reason::kTimeout:
    case Reason::kReset:
    case Reason::kProtocol:
    case Reason::kSourceTaken:
    case Reason::kUnreachable:
      break;
  }
  return "unreachable";
}

bool IsPolicyDenial(Reason reason) {
  return reason == Reason::kPolicyDeny || reason == Reason::kPolicyNoAllow ||
         reason == Reason::kPlaintextToStrict || reason == Reason::kPolicyMissing;
}

Failure Failure::Local(Reason reason, std::string message) {
  return {reason, Side::kLocal, Retry::kNever, std::move(message)};
}

Failure Failure::OfPeer(Reason reason, std::string message) {
  return {reason, Side::kPeer, Retry::kOtherEndpoint, std::move(message)};
}

Failure Failure::Beyond(Reason reason, std::string message) {
  return {reason, Side::kBeyond, Retry::kOtherEndpoint, std::move(message)};
}

Failure Failure::OfSocket(int code) {
  Failure failure = OfPeer(Reason::kUnreachable, ErrnoText(code));
  switch (code) {
    case ECONNREFUSED:
      failure.reason = Reason::kRefused;
      break;
    case ETIMEDOUT:
      failure.reason = Reason::kTimeout;
      break;
    case ECONNRESET:
    case EPIPE:
      failure.reason = Reason::kReset;
      break;
    case EADDRNOTAVAIL:
      failure.reason = Reason::kSourceTaken;
      break;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
      failure = Local(Reason::kOverloaded, std::move(failure.message));
      break;
    default:  // This includes EACCES and EPERM, with which a route or a firewall bars one address.
      break;
  }
  failure.code = code;
  return failure;
}

Failure Failure::Prefixed(std::string_view context) const {
  return {reason, side, retry, fmt::format("{}: {}", context, message), code};
}

}  // namespace culvert
