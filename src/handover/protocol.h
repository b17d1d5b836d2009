// Sending and receiving messages, and the exchange of Hello that opens every connection.
#pragma once

#include <optional>
#include <utility>
#include <variant>

#include "base/error.h"
#include "handover/messages.h"
#include "handover/transport.h"

namespace culvert::handover {

[[nodiscard]] Result<> Send(const Transport& transport, Message message);
// Returns a failure if the message is a Refusal.
[[nodiscard]] Result<Message> Receive(const Transport& transport, std::optional<Duration> timeout);

template <typename Expected>
[[nodiscard]] Result<Expected> Expect(const Transport& transport, std::optional<Duration> timeout) {
  Result<Message> message = Receive(transport, timeout);
  if (!message) return std::unexpected(message.error());
  if (auto* expected = std::get_if<Expected>(&*message)) return std::move(*expected);
  return Fail("the other process spoke out of turn");
}

template <typename Expected>
[[nodiscard]] Result<Expected> Expect(const Transport& transport) {
  return Expect<Expected>(transport, transport.reply_timeout());
}

// Sends `message`, and waits for the reply.
template <typename Expected>
[[nodiscard]] Result<Expected> Request(const Transport& transport, Message message) {
  if (Result<> sent = Send(transport, std::move(message)); !sent)
    return std::unexpected(sent.error());
  return Expect<Expected>(transport);
}

// Each returns the peer's Hello, if the two processes can work together.
[[nodiscard]] Result<Hello> SendHello(const Transport& transport, Hello ours, Purpose purpose);
[[nodiscard]] Result<Hello> AnswerHello(const Transport& transport, const Hello& ours);

}  // namespace culvert::handover
