// The things that culvert_load can be. A server runs until it is killed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/time.h"

namespace culvert::load {

struct Options {
  SocketAddress listen;
  SocketAddress to;
  std::size_t connections = 1;
  std::size_t limit = std::numeric_limits<std::size_t>::max();  // On the number of trips.
  Duration duration = std::chrono::seconds(1);
  std::vector<std::string> devices;
  bool stepped = false;
};

void RunEchoServer(const Options& options);
// Discards what it is sent, and at the end answers with the number of bytes.
void RunSinkServer(const Options& options);
void RunHttpServer(const Options& options);

void RunBulkClient(const Options& options);
void RunRoundTripClient(const Options& options);
// A new connection for each trip.
void RunConnectClient(const Options& options);
// The same, but the connections are left open.
void RunHoldClient(const Options& options);
// Holds its connections, and makes trips on each in turn at a fixed rate. When stepped, it does so
// again and again, and before each patrol it checks every connection.
void RunPatrolClient(const Options& options);

void RunRelay(const Options& options);
void RunTunnelEntry(const Options& options);
void RunTunnelExit(const Options& options);
void RunDelayLine(const Options& options);

}  // namespace culvert::load
