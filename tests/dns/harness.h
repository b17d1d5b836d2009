// A DNS service on loopback, with a resolver to forward to and a clock that only the test moves.
// All of it runs on the test's thread.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dns/service.h"
#include "dns/wire.h"
#include "mesh/store.h"

namespace culvert::dns::testing {

using Texts = std::vector<std::string>;

inline constexpr std::uint16_t kQueryId = 0x1234;

// A message as ldns reads it. Records are as in a zone file, with single spaces, and sorted.
struct Parsed {
  std::uint16_t id = 0;
  std::string rcode;
  std::string flags;  // As dig shows them: "qr aa rd ra".
  std::string question;
  Texts answers;
  Texts authorities;
  Texts additionals;
  std::uint16_t edns_bytes = 0;
  bool dnssec_ok = false;

  // Returns the last field of each answer but a CNAME.
  [[nodiscard]] Texts Data() const;
};

// Throws if anything is wrong with it, stray bytes included.
Parsed Parse(const Message& message);
Message QueryFor(const std::string& name, const std::string& type = "A",
                 std::uint16_t edns_bytes = 0);
// An SOA goes to the authority section, and a record that starts with "+" to the additional one.
Message ResponseTo(const Message& query, const Texts& records, Rcode rcode = Rcode::kNoError);
IpAddress Ip(std::string_view text);

// A non-blocking client socket.
class Peer {
 public:
  Peer(UniqueFd fd, Transport transport) : fd_(std::move(fd)), transport_(transport) {}
  static Peer Dial(const SocketAddress& server, Transport transport);

  void Send(const Message& message) const;
  void SendRaw(Bytes bytes) const;
  std::optional<Message> Receive();
  // Returns whether the last Receive() saw the connection end.
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  UniqueFd fd_;
  Transport transport_;
  Message stream_;
  bool ended_ = false;
};

struct Ports {
  SocketAddress address;
  UniqueFd udp;
  UniqueFd tcp;

  // Binds UDP and TCP to one port. Port 0 picks a free one.
  static Ports Bind(const SocketAddress& wanted);
};

class FakeResolver {
 public:
  struct Heard {
    Message query;
    Transport transport;
    SocketAddress from;
    std::function<void(const Message&)> reply;
  };

  explicit FakeResolver(const SocketAddress& address) : ports_(Ports::Bind(address)) {}

  [[nodiscard]] const SocketAddress& address() const { return ports_.address; }
  void Poll();
  void AnswerWith(Texts records, Rcode rcode = Rcode::kNoError);
  void HangUp() { connections_.clear(); }

  std::function<void(const Heard&)> on_query;  // If it is unset, the resolver stays silent.
  std::vector<Heard> heard;

 private:
  void Note(Heard query);

  Ports ports_;
  std::list<Peer> connections_;
};

using Found = std::optional<Result<std::vector<IpAddress>>>;

// The client is pod "client" in namespace "ns1". The resolver says NXDOMAIN until told otherwise.
class DnsTest : public ::testing::Test {
 protected:
  DnsTest();
  ~DnsTest() override;

  // Change `options_` and the files first. The calls below start the service if need be.
  void Start();
  void WriteResolvConf(std::string_view text) const;
  void WriteHosts(std::string_view text) const;
  [[nodiscard]] static mesh::Workload Client();

  void RunUntil(const std::function<bool()>& done);
  // Lets everything happen that needs no time to pass.
  void RunUntilIdle();
  void Advance(Duration time);

  Peer Dial(Transport transport);
  Message Await(Peer& peer);
  void AwaitEnd(Peer& peer);
  void AwaitHeard(std::size_t count);
  Message Exchange(const Message& query, Transport transport = Transport::kUdp);
  Parsed Ask(const std::string& name, const std::string& type = "A");
  [[nodiscard]] static Lookup::Callback Into(Found& found);
  // Returns the addresses, sorted, or the error's message.
  Texts Await(const Found& found);
  [[nodiscard]] std::string MetricsPage() const;

  Instant now_;
  Transport transport_ = Transport::kUdp;  // Ask() uses it.
  Options options_;
  std::list<FakeResolver> resolvers_;
  FakeResolver& resolver_;
  mesh::Store store_;
  telemetry::Registry registry_;
  Metrics metrics_{registry_};
  io::Loop loop_;
  std::unique_ptr<Service> service_;
  inpod::PodPtr pod_;
  std::unique_ptr<PodServer> server_;
  SocketAddress address_;

 private:
  void Turn();

  std::string directory_;
};

}  // namespace culvert::dns::testing
