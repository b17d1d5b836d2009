// TLS sessions joined by memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/check.h"
#include "tests/support/test_pki.h"
#include "tls/session.h"

namespace culvert::test {

using Wire = std::vector<std::uint8_t>;

// Gives exactly the space that was asked for, so that AddressSanitizer sees an overrun.
class WireOutput final : public tls::Output {
 public:
  MutableBytes Reserve(std::size_t min_bytes) override {
    CULVERT_CHECK(min_bytes <= tls::kMaxReserveBytes);
    reserved_ = Wire(min_bytes);
    return reserved_;
  }
  void Commit(std::size_t bytes) override {
    const Bytes ready = Bytes(reserved_).first(bytes);
    wire_.insert(wire_.end(), ready.begin(), ready.end());
  }

  [[nodiscard]] Wire Take() { return std::exchange(wire_, {}); }

 private:
  Wire reserved_;
  Wire wire_;
};

// A started session, and all that has come out of it.
struct TlsEndpoint {
  template <typename Role>
  TlsEndpoint(std::shared_ptr<const tls::Credentials> credentials, Role role, WallTime now = kNow)
      : session(std::move(credentials), std::move(role), now, output) {
    CULVERT_CHECK(session.Start().has_value());
  }
  // Continues from another endpoint's state. A refusal is left in `error`.
  explicit TlsEndpoint(const tls::SessionState& state) : session(output) {
    if (const auto imported = session.Import(state); !imported) error = imported.error();
  }

  void Receive(Wire wire) {
    for (MutableBytes input = wire; !error && !closed;) {
      const Result<tls::Event, Failure> event = session.Read(input);
      if (!event) {
        error = event.error();
      } else if (event->kind == tls::Event::Kind::kNeedInput) {
        CULVERT_CHECK(input.empty());
        return;
      } else {
        closed = event->kind == tls::Event::Kind::kClosed;
        received += AsText(event->plaintext);
      }
    }
  }
  void Send(std::string_view text) {
    session.Write(AsBytes(text));
    CULVERT_CHECK(session.Flush().has_value());
  }
  [[nodiscard]] Wire Take() { return output.Take(); }
  [[nodiscard]] std::string failure() const { return error ? error->message : ""; }

  WireOutput output;
  tls::Session session;
  std::string received;
  bool closed = false;
  std::optional<Failure> error;
};

// Carries bytes both ways for as many flights as any handshake and its alerts take.
template <typename First, typename Second>
void Exchange(First& first, Second& second) {
  for (int flight = 0; flight < 4; ++flight) {
    second.Receive(first.Take());
    first.Receive(second.Take());
  }
}

}  // namespace culvert::test
