#include "tests/support/sim_network.h"

#include <algorithm>
#include <cerrno>

#include "base/check.h"

namespace culvert::test {

int SimNetwork::Open(ProcessId process, const SocketAddress& local) {
  return AddDescriptor(
      sockets_.emplace_back(SimSocket{.local = local, .owner = process, .host = local.ip}),
      process);
}

std::pair<int, int> SimNetwork::MakeConnection() {
  const int first = Open(kNoProcess);
  const int second = Open(kNoProcess);
  SocketOf(first).peer = &SocketOf(second);
  SocketOf(second).peer = &SocketOf(first);
  return {first, second};
}

void SimNetwork::Connect(int fd, const SocketAddress& destination) {
  SimSocket& socket = SocketOf(fd);
  if (socket.peer != nullptr || socket.silent) return;
  socket.destination = destination;
  const Route route = router_(socket, destination);
  if (route.listener == nullptr) {
    socket.connect_error = ECONNREFUSED;
    socket.dead = true;
    return;
  }
  // The listener's queue counts as a descriptor.
  socket.peer = &sockets_.emplace_back(SimSocket{.capacity = route.listener->capacity,
                                                 .reset_on_close = route.listener->reset_on_close,
                                                 .descriptors = 1,
                                                 .peer = &socket,
                                                 .local = route.local,
                                                 .destination = destination,
                                                 .host = route.listener->host});
  route.listener->queued.push_back(socket.peer);
}

int SimNetwork::Accept(int listener, ProcessId process) {
  std::list<SimSocket*>& queued = SocketOf(listener).queued;
  SimSocket& socket = *queued.front();
  queued.pop_front();
  socket.owner = process;
  --socket.descriptors;
  return AddDescriptor(socket, process);
}

int SimNetwork::Duplicate(int fd, ProcessId process) {
  CULVERT_CHECK(EntryOf(fd).open);
  return AddDescriptor(SocketOf(fd), process);
}

int SimNetwork::Send(int fd, Bytes bytes) {
  SimSocket& socket = SocketOf(fd);
  if (socket.dead) return socket.error != 0 ? -std::exchange(socket.error, 0) : -EPIPE;
  if (socket.peer == nullptr) return 0;
  SimSocket& peer = *socket.peer;
  if (peer.closed()) {
    DeliverReset(socket);
    return static_cast<int>(bytes.size());
  }
  const std::size_t size = std::min(bytes.size(), peer.capacity - peer.inbox.size());
  if (size < bytes.size()) ++counts_.full_sockets;
  peer.inbox += AsText(bytes.first(size));
  return static_cast<int>(size);
}

void SimNetwork::Close(int fd) {
  Entry& entry = EntryOf(fd);
  CULVERT_CHECK(entry.open);
  entry.open = false;
  Unreference(*entry.socket);
}

void SimNetwork::Break(SimSocket& socket) {
  DeliverReset(socket);
  DeliverReset(*socket.peer);
}

void SimNetwork::Kill(ProcessId process) {
  killed_.insert(process);
  for (Entry& entry : entries_) {
    if (!entry.open || entry.process != process) continue;
    Unreference(*std::exchange(entry.socket, &AddSilentSocket()));
    ++entry.socket->descriptors;
  }
}

std::size_t SimNetwork::CountOpenDescriptors() const {
  return static_cast<std::size_t>(std::ranges::count(entries_, true, &Entry::open));
}

int SimNetwork::AddDescriptor(SimSocket& socket, ProcessId process) {
  SimSocket& reached = killed_.contains(process) ? AddSilentSocket() : socket;
  ++reached.descriptors;
  entries_.push_back({&reached, process});
  return kFirstFd + static_cast<int>(entries_.size()) - 1;
}

SimSocket& SimNetwork::AddSilentSocket() {
  return sockets_.emplace_back(SimSocket{.silent = true});
}

void SimNetwork::Unreference(SimSocket& socket) {
  if (--socket.descriptors > 0) return;
  for (SimSocket* waiting : std::exchange(socket.queued, {})) {
    waiting->descriptors = 0;
    DeliverReset(*waiting->peer);
  }
  if (socket.peer == nullptr) return;
  if (socket.reset_on_close || !socket.inbox.empty()) return DeliverReset(*socket.peer);
  SendFin(socket);
}

void SimNetwork::DeliverReset(SimSocket& socket) {
  if (std::exchange(socket.dead, true)) return;
  socket.error = socket.fin_received ? EPIPE : ECONNRESET;
  ++counts_.resets;
}

void SimNetwork::SendFin(SimSocket& socket) {
  if (socket.peer != nullptr && !socket.peer->dead && !socket.dead)
    socket.peer->fin_received = true;
}

}  // namespace culvert::test
