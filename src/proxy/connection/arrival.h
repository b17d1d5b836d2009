// What everything that arrives for a pod has in common, until it is under way.
#pragma once

#include <optional>
#include <string_view>

#include "base/address.h"
#include "base/error.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/waiter.h"

namespace culvert::proxy {

struct Ends {
  Direction direction;
  SocketAddress source;
  SocketAddress destination;
};

// Its subclasses do their work in Resume(), which runs again after each wait.
class Arrival : public Flow, protected Waiter {
 public:
  // Call it once, on a new object, which it may end.
  void Begin() { Resume(); }

 protected:
  Arrival(ServedPod& pod, const Ends& ends, bool holds_socket);
  ~Arrival() override = default;

  // Each gives null while it waits, and fails when the wait is over.
  [[nodiscard]] Result<const mesh::Workload*> AwaitRecord();
  [[nodiscard]] Result<CredentialsPtr> AwaitCredentials(const mesh::Workload& local);

  void CountRefusal(Reason reason, std::string_view error) const;
  // For what never had a route: the access log's "connection failed".
  void LogUnrouted(std::string_view error) const;

  [[nodiscard]] const Ends& ends() const { return ends_; }

 private:
  Ends ends_;
};

}  // namespace culvert::proxy
