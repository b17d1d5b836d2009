// A loop on the simulated engine, and applications to put at the ends of its channels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "io/socket.h"
#include "tests/support/sim_engine.h"

namespace culvert::test {

struct World {
  explicit World(std::uint64_t seed = 1)
      : loop(std::make_unique<SimEngine>(seed)), engine(dynamic_cast<SimEngine&>(loop.engine())) {}

  // With no duration, it runs everything that needs no time to pass.
  void Run(Duration duration = {}) { engine.Run(loop, duration); }
  io::Handle<io::Socket> Adopt(int fd) { return io::Socket::Adopt(loop, UniqueFd(fd)); }
  io::Handle<io::Socket> Dial(int fd) { return io::Socket::Dial(loop, UniqueFd(fd), {}); }

  io::Loop loop;
  SimEngine& engine;
};

// Records what a channel reports.
class App : public io::Channel::Listener, Pinned {
 public:
  App() = default;
  explicit App(io::Handle<io::Channel> handle) { Attach(std::move(handle)); }
  ~App() override = default;

  void Attach(io::Handle<io::Channel> handle) {
    channel = std::move(handle);
    channel->Listen(*this);
  }
  void Read() { channel->Pace(io::Channel::kAnyAmount, 0); }
  void Write(std::string_view text) const { channel->Write(AsBytes(text)); }
  void Abort() {
    channel->ResetOnRelease();
    channel.reset();
  }

  void OnOpened() override { opened = true; }
  void OnData(MutableBytes data) override {
    received += AsText(data);
    if (!stalled) Read();
  }
  void OnEnd() override { ended = true; }
  void OnWritable() override {}
  void OnFailed(const Failure& error) override { failure = error; }

  [[nodiscard]] int error_code() const { return failure ? failure->code : 0; }
  [[nodiscard]] std::optional<Reason> reason() const {
    return failure ? std::optional(failure->reason) : std::nullopt;
  }
  [[nodiscard]] bool may_replay() const { return failure && failure->retry == Retry::kOtherTunnel; }
  [[nodiscard]] std::string error_text() const { return failure ? failure->message : ""; }

  io::Handle<io::Channel> channel;
  std::string received;
  std::optional<Failure> failure;
  bool opened = false;
  bool ended = false;
  bool stalled = false;  // It asks for no more after the next data.
};

// Returns bytes in which any loss, repeat or reordering shows.
inline std::string Pattern(std::size_t size, std::uint64_t seed = 1) {
  Random random(seed);
  std::string block(std::min<std::size_t>(size, 4093), '\0');  // The size is a prime.
  for (char& byte : block) byte = static_cast<char>(random());
  std::string text;
  while (text.size() < size) text.append(std::to_string(text.size())).append(block);
  text.resize(size);
  return text;
}

}  // namespace culvert::test
