// Messages over a link, and the greeting that opens every exchange.
#pragma once

#include <optional>
#include <utility>
#include <variant>

#include "base/error.h"
#include "handover/link.h"
#include "handover/messages.h"

namespace culvert::handover {

[[nodiscard]] Result<> Say(const Link& link, Message message);
// A Refusal is a failure.
[[nodiscard]] Result<Message> Hear(const Link& link, std::optional<Duration> patience);

template <typename Expected>
[[nodiscard]] Result<Expected> Expect(const Link& link, std::optional<Duration> patience) {
  Result<Message> message = Hear(link, patience);
  if (!message) return std::unexpected(message.error());
  if (auto* expected = std::get_if<Expected>(&*message)) return std::move(*expected);
  return Fail("the other process spoke out of turn");
}

template <typename Expected>
[[nodiscard]] Result<Expected> Expect(const Link& link) {
  return Expect<Expected>(link, link.answer_time());
}

// Says `message`, and waits for the answer.
template <typename Expected>
[[nodiscard]] Result<Expected> Ask(const Link& link, Message message) {
  if (Result<> said = Say(link, std::move(message)); !said) return std::unexpected(said.error());
  return Expect<Expected>(link);
}

// Each returns the other's Hello, if the two processes can work together.
[[nodiscard]] Result<Hello> Greet(const Link& link, Hello ours, Purpose purpose);
[[nodiscard]] Result<Hello> AnswerGreeting(const Link& link, const Hello& ours);

}  // namespace culvert::handover
