#include "handover/protocol.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "handover/codec.h"

namespace culvert::handover {
namespace {

Result<> CheckCompatibility(const Hello& ours, const Hello& theirs) {
  if (std::ranges::find(theirs.versions, kFormatVersion) == theirs.versions.end()) {
    return Fail("no format version in common: release {} speaks [{}], and release {} speaks [{}]",
                ours.release, kFormatVersion, theirs.release, fmt::join(theirs.versions, ", "));
  }
  const bool dedicated = !ours.dedicated_workload.empty();
  if (ours.dedicated_workload != theirs.dedicated_workload ||
      (dedicated && ours.namespace_id != theirs.namespace_id)) {
    return Fail("the two processes serve different workloads");
  }
  return {};
}

}  // namespace

Result<> Send(const Transport& transport, Message message) {
  return transport.Send(Encode(std::move(message)));
}

Result<Message> Receive(const Transport& transport, std::optional<Duration> timeout) {
  Result<EncodedMessage> encoded = transport.Receive(timeout);
  if (!encoded) return std::unexpected(encoded.error());
  Result<Message> message = Decode(std::move(*encoded));
  if (const auto* refusal = message ? std::get_if<Refusal>(&*message) : nullptr) {
    return Fail("the other process refuses: {}", refusal->reason);
  }
  return message;
}

Result<Hello> SendHello(const Transport& transport, Hello ours, Purpose purpose) {
  ours.purpose = purpose;
  Result<Hello> theirs = Request<Hello>(transport, ours);
  if (!theirs) return theirs;
  if (const Result<> compatible = CheckCompatibility(ours, *theirs); !compatible)
    return std::unexpected(compatible.error());
  return theirs;
}

Result<Hello> AnswerHello(const Transport& transport, const Hello& ours) {
  Result<Hello> theirs = Expect<Hello>(transport);
  if (!theirs) return theirs;
  Result<> step = CheckCompatibility(ours, *theirs);
  if (step && theirs->purpose == Purpose::kUnknown) step = Fail("the call's purpose is unknown");
  if (step) step = Send(transport, ours);
  if (!step) return std::unexpected(step.error());
  return theirs;
}

}  // namespace culvert::handover
