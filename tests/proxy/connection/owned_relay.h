// A relay with the least owner that it needs.
#pragma once

#include <optional>
#include <utility>

#include "proxy/connection/relay.h"

namespace culvert::proxy {

struct OwnedRelay final : Relay::Owner {
  void Start(io::Loop& loop, io::Handle<io::Channel> client, io::Handle<io::Channel> server,
             bool propagate_resets = true) {
    relay.emplace(loop, *this, std::move(client), std::move(server), propagate_resets);
  }

  void OnRelayed(RelayEnd from, std::size_t bytes) override {
    (from == RelayEnd::kClient ? client_bytes : server_bytes) += bytes;
  }
  [[nodiscard]] bool OnQueued(std::size_t /*bytes*/) override { return slowed; }
  [[nodiscard]] io::Movable* movable() override { return nullptr; }
  void OnRelayOver(const std::optional<LegFailure>& cause) override {
    failure = cause;
    relay.reset();
  }

  std::optional<Relay> relay;
  std::optional<LegFailure> failure;
  std::size_t client_bytes = 0;
  std::size_t server_bytes = 0;
  bool slowed = false;
};

}  // namespace culvert::proxy
