// The account that a pod's DNS is charged to. It grants resources, and is told of exceeded limits.
#pragma once

#include <cstdint>

namespace culvert::dns {

enum class Limit : std::uint8_t { kQueriesInFlight, kTcpConnections, kTcpQueryTime };

// A query or a connection holds at most these resources.
struct Resources {
  std::uint16_t sockets = 0;
  std::uint16_t kib = 0;
};

// The base class counts nothing and allows everything.
class Account {
 public:
  [[nodiscard]] static Account& Unlimited() {
    static Account unlimited;
    return unlimited;
  }

  [[nodiscard]] virtual bool Take(Resources /*resources*/) { return true; }
  virtual void Return(Resources /*resources*/) {}
  virtual void OnLimit(Limit /*limit*/) {}

 protected:
  Account() = default;
  virtual ~Account() = default;
};

}  // namespace culvert::dns
