// The applications and reference contenders of the benchmarks. See docs/performance.md.
#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <span>
#include <string_view>
#include <tuple>

#include "base/text.h"
#include "bench/load/modes.h"
#include "bench/load/sockets.h"

namespace culvert::load {
namespace {

constexpr std::string_view kUsage = R"(usage: culvert_load MODE [--OPTION=VALUE...]
  echo | sink | http                  --listen=IP:PORT
  bulk | trips | connect | hold       --to=IP:PORT [--connections=N] [--milliseconds=N]
                                      [--limit=TRIPS] [--stepped]
  patrol                              the same, without --limit
  relay | tunnel-entry | tunnel-exit  --listen=IP:PORT --to=IP:PORT
  delay                               --device=TAP --device=TAP --microseconds=N
A client prints its result as JSON. With --stepped it first prints "ready", and after each line
waits for SIGUSR1.)";

struct Mode {
  std::string_view name;
  void (*run)(const Options&);
};

constexpr std::array kModes{
    Mode{"echo", RunEchoServer},          Mode{"sink", RunSinkServer},
    Mode{"http", RunHttpServer},          Mode{"bulk", RunBulkClient},
    Mode{"trips", RunRoundTripClient},    Mode{"connect", RunConnectClient},
    Mode{"hold", RunHoldClient},          Mode{"relay", RunRelay},
    Mode{"tunnel-entry", RunTunnelEntry}, Mode{"tunnel-exit", RunTunnelExit},
    Mode{"delay", RunDelayLine},          Mode{"patrol", RunPatrolClient},
};

std::uint32_t ParseCount(std::string_view text) {
  std::uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count == 0) {
    Die(fmt::format("\"{}\" is not a positive number", text));
  }
  return count;
}

SocketAddress ParseAddress(std::string_view text) {
  const std::optional<SocketAddress> address = SocketAddress::Parse(text);
  if (!address) Die(fmt::format("\"{}\" is not IP:PORT", text));
  return *address;
}

Options ParseOptions(std::span<char*> arguments) {
  // Without an address, nothing is reached but this host.
  const SocketAddress nowhere{.ip = IpAddress::Loopback(Family::kV4)};
  Options options{.listen = nowhere, .to = nowhere};
  for (std::string_view value : arguments) {
    const std::string_view name = TakeUntil(value, '=');
    if (name == "--listen") {
      options.listen = ParseAddress(value);
    } else if (name == "--to") {
      options.to = ParseAddress(value);
    } else if (name == "--connections") {
      options.connections = ParseCount(value);
    } else if (name == "--limit") {
      options.limit = ParseCount(value);
    } else if (name == "--milliseconds") {
      options.duration = std::chrono::milliseconds(ParseCount(value));
    } else if (name == "--microseconds") {
      options.duration = std::chrono::microseconds(ParseCount(value));
    } else if (name == "--device") {
      options.devices.emplace_back(value);
    } else if (name == "--stepped") {
      options.stepped = true;
    } else {
      Die(fmt::format("unknown option {}\n{}", name, kUsage));
    }
  }
  return options;
}

void Run(std::span<char*> arguments) {
  const std::string_view name = arguments.size() > 1 ? arguments[1] : "";
  const auto* mode = std::ranges::find(kModes, name, &Mode::name);
  if (mode == kModes.end()) Die(fmt::format("unknown mode \"{}\"\n{}", name, kUsage));
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  mode->run(ParseOptions(arguments.subspan(2)));
}

}  // namespace
}  // namespace culvert::load

int main(int argc, char** argv) { culvert::load::Run({argv, static_cast<std::size_t>(argc)}); }
