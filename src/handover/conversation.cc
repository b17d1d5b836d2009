#include "handover/conversation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "handover/codec.h"

namespace culvert::handover {
namespace {

Result<> CheckKinship(const Hello& ours, const Hello& theirs) {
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

Result<> Say(const Link& link, Message message) { return link.Send(Encode(std::move(message))); }

Result<Message> Hear(const Link& link, std::optional<Duration> patience) {
  Result<Envelope> envelope = link.Receive(patience);
  if (!envelope) return std::unexpected(envelope.error());
  Result<Message> message = Decode(std::move(*envelope));
  if (const auto* refusal = message ? std::get_if<Refusal>(&*message) : nullptr) {
    return Fail("the other process refuses: {}", refusal->reason);
  }
  return message;
}

Result<Hello> Greet(const Link& link, Hello ours, Purpose purpose) {
  ours.purpose = purpose;
  Result<Hello> theirs = Ask<Hello>(link, ours);
  if (!theirs) return theirs;
  if (const Result<> kin = CheckKinship(ours, *theirs); !kin) return std::unexpected(kin.error());
  return theirs;
}

Result<Hello> AnswerGreeting(const Link& link, const Hello& ours) {
  Result<Hello> theirs = Expect<Hello>(link);
  if (!theirs) return theirs;
  Result<> step = CheckKinship(ours, *theirs);
  if (step && theirs->purpose == Purpose::kUnknown) step = Fail("the call's purpose is unknown");
  if (step) step = Say(link, ours);
  if (!step) return std::unexpected(step.error());
  return theirs;
}

}  // namespace culvert::handover
