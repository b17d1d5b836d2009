// Whoever pays for a pod's DNS: it grants room, and hears which limits the pod oversteps.
#pragma once

#include <cstdint>

namespace culvert::dns {

enum class Limit : std::uint8_t { kQueriesInFlight, kTcpConnections, kTcpQueryTime };

// The most that a query or a connection may come to hold.
struct Need {
  std::uint16_t sockets = 0;
  std::uint16_t kib = 0;
};

// This base keeps no books and allows everything.
class Allowance {
 public:
  [[nodiscard]] static Allowance& Unlimited() {
    static Allowance unlimited;
    return unlimited;
  }

  [[nodiscard]] virtual bool Take(Need /*need*/) { return true; }
  virtual void Return(Need /*need*/) {}
  virtual void OnLimit(Limit /*limit*/) {}

 protected:
  Allowance() = default;
  virtual ~Allowance() = default;
};

}  // namespace culvert::dns
