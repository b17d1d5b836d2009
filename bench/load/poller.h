// A small epoll loop. It shares nothing with the proxy's, so the yardstick stays as it is.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/address.h"
#include "base/pinned.h"
#include "base/unique_fd.h"

namespace culvert::load {

class Poller;

// Owned by its poller.
class Pollee : Pinned {
 public:
  Pollee(Poller& poller, UniqueFd socket) : poller_(&poller), socket_(std::move(socket)) {}
  virtual ~Pollee() = default;

  // Level-triggered, for EPOLLIN and EPOLLOUT. With neither, not even errors are reported.
  void Await(std::uint32_t events);
  // No event follows. It is destroyed, and its socket closed, at the end of the turn.
  void Retire();

  [[nodiscard]] const UniqueFd& socket() const { return socket_; }

 private:
  friend class Poller;

  virtual void OnReady(std::uint32_t events) = 0;

  Poller* poller_;
  UniqueFd socket_;
  std::uint32_t awaited_ = 0;
  bool retired_ = false;
};

class Poller : Pinned {
 public:
  Poller();

  template <typename T, typename... Args>
  T& Add(Args&&... args) {
    auto pollee = std::make_unique<T>(*this, std::forward<Args>(args)...);
    T& added = *pollee;
    pollees_.emplace(&added, std::move(pollee));
    return added;
  }

  // For clients: dies if nothing happens for a long time.
  void RunUntil(const std::function<bool()>& done);
  [[noreturn]] void Serve(const SocketAddress& address, std::function<void(UniqueFd)> on_accept);

 private:
  friend class Pollee;

  // Returns whether anything happened.
  bool RunOnce();

  UniqueFd epoll_;
  std::unordered_map<const Pollee*, std::unique_ptr<Pollee>> pollees_;
  std::vector<const Pollee*> retired_;
};

}  // namespace culvert::load
