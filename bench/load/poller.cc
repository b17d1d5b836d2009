#include "bench/load/poller.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <span>

#include "bench/load/sockets.h"

namespace culvert::load {
namespace {

constexpr int kPatienceMilliseconds = 20'000;
constexpr int kEventsPerTurn = 256;

class ListeningPollee final : public Pollee {
 public:
  ListeningPollee(Poller& poller, UniqueFd socket, std::function<void(UniqueFd)> on_accept)
      : Pollee(poller, std::move(socket)), on_accept_(std::move(on_accept)) {
    Await(EPOLLIN);
  }

 private:
  void OnReady(std::uint32_t /*events*/) override {
    for (int i = 0; i < kEventsPerTurn; ++i) {
      const int fd = accept4(socket().get(), nullptr, nullptr, SOCK_NONBLOCK);
      if (fd < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return;
      on_accept_(UniqueFd(Must(fd, "accept")));
    }
  }

  std::function<void(UniqueFd)> on_accept_;
};

}  // namespace

void Pollee::Await(std::uint32_t events) {
  if (events == awaited_ || retired_) return;
  int operation = awaited_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (events == 0) operation = EPOLL_CTL_DEL;
  epoll_event event{.events = events, .data = {.ptr = this}};
  Must(epoll_ctl(poller_->epoll_.get(), operation, socket_.get(), &event), "epoll_ctl");
  awaited_ = events;
}

void Pollee::Retire() {
  if (!std::exchange(retired_, true)) poller_->retired_.push_back(this);
}

Poller::Poller() : epoll_(Must(epoll_create1(0), "epoll_create1")) {}

bool Poller::RunOnce() {
  std::array<epoll_event, kEventsPerTurn> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), kEventsPerTurn, kPatienceMilliseconds);
  if (count < 0 && errno == EINTR) return true;
  for (const epoll_event& event :
       std::span(events).first(static_cast<std::size_t>(Must(count, "epoll_wait")))) {
    auto* pollee = static_cast<Pollee*>(event.data.ptr);
    if (!pollee->retired_ && pollee->awaited_ != 0) pollee->OnReady(event.events);
  }
  for (const Pollee* pollee : retired_) pollees_.erase(pollee);
  retired_.clear();
  return count > 0;
}

void Poller::RunUntil(const std::function<bool()>& done) {
  while (!done()) {
    if (!RunOnce()) Die("the connections have stalled");
  }
}

void Poller::Serve(const SocketAddress& address, std::function<void(UniqueFd)> on_accept) {
  Add<ListeningPollee>(ListenOn(address), std::move(on_accept));
  while (true) RunOnce();
}

}  // namespace culvert::load
