// Whoever pays for a pod's DNS: it grants sockets, and hears which limits the pod oversteps.
#pragma once

#include <cstddef>
#include <cstdint>

namespace culvert::dns {

enum class Limit : std::uint8_t { kQueriesInFlight, kTcpConnections, kTcpQueryTime };

// This base keeps no books and allows everything.
class Allowance {
 public:
  [[nodiscard]] static Allowance& Unlimited() {
    static Allowance unlimited;
    return unlimited;
  }

  [[nodiscard]] virtual bool TakeSockets(std::size_t /*count*/) { return true; }
  virtual void ReturnSockets(std::size_t /*count*/) {}
  virtual void OnLimit(Limit /*limit*/) {}

 protected:
  Allowance() = default;
  virtual ~Allowance() = default;
};

}  // namespace culvert::dns
