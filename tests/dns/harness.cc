#include "tests/dns/harness.h"

#include <ldns/ldns.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "inpod/socket_option.h"
#include "inpod/sockets.h"

namespace culvert::dns::testing {
namespace {

using Packet = std::unique_ptr<ldns_pkt, decltype(&ldns_pkt_free)>;

void Require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

std::string Take(char* text) {
  const std::unique_ptr<char, decltype(&std::free)> owned(text, &std::free);
  return text;
}

Packet Decode(const Message& message) {
  ldns_pkt* packet = nullptr;
  Require(ldns_wire2pkt(&packet, message.data(), message.size()) == LDNS_STATUS_OK, "malformed");
  return {packet, &ldns_pkt_free};
}

Message Encode(const Packet& packet) {
  std::uint8_t* bytes = nullptr;
  std::size_t size = 0;
  Require(ldns_pkt2wire(&bytes, packet.get(), &size) == LDNS_STATUS_OK, "cannot encode");
  const std::unique_ptr<std::uint8_t, decltype(&std::free)> owned(bytes, &std::free);
  return {bytes, bytes + size};
}

Texts Lines(const ldns_rr_list* records) {
  Texts lines;
  for (std::size_t i = 0; i < ldns_rr_list_rr_count(records); ++i) {
    std::string line = Take(ldns_rr2str(ldns_rr_list_rr(records, i)));
    std::ranges::replace(line, '\t', ' ');
    line.pop_back();
    lines.push_back(line);
  }
  std::ranges::sort(lines);
  return lines;
}

UniqueFd OpenSocket(const SocketAddress& address, Transport transport) {
  const int type = transport == Transport::kTcp ? SOCK_STREAM : SOCK_DGRAM;
  return inpod::Pod({}).Socket(address.ip.family(), type).value();
}

// The engine uses real sockets, and a clock that stays at `now`.
class FrozenClockEngine final : public io::Engine {
 public:
  explicit FrozenClockEngine(const Instant& now)
      : real_(io::MakeEngine(io::EngineKind::kEpoll).value()), now_(now) {}

  void Connect(io::Descriptor& d, const SocketAddress& peer) override { real_->Connect(d, peer); }
  void Receive(io::Descriptor& d, std::size_t limit) override { real_->Receive(d, limit); }
  void Send(io::Descriptor& d, const io::ByteQueue& queue) override { real_->Send(d, queue); }
  void AwaitError(io::Descriptor& d) override { real_->AwaitError(d); }
  void AwaitData(io::Descriptor& d) override { real_->AwaitData(d); }
  io::Forwarded Forward(io::Descriptor& from, io::Descriptor& to, std::size_t limit,
                        io::ByteQueue& overflow) override {
    return real_->Forward(from, to, limit, overflow);
  }
  void AwaitReadable(io::Descriptor& d) override { real_->AwaitReadable(d); }
  void Cancel(io::Descriptor& d) override { real_->Cancel(d); }
  Result<io::Accepted, int> Accept(io::Descriptor& d) override { return real_->Accept(d); }
  Result<UniqueFd> Duplicate(const io::Descriptor& d) override { return real_->Duplicate(d); }
  int SendWhatFits(io::Descriptor& d, io::ByteQueue& q) override {
    return real_->SendWhatFits(d, q);
  }
  void ShutdownWrite(io::Descriptor& d) override { real_->ShutdownWrite(d); }
  io::SendProgress Progress(const io::Descriptor& d) override { return real_->Progress(d); }
  io::PathDelay MeasureDelay(const io::Descriptor& d) override { return real_->MeasureDelay(d); }
  std::size_t MeasureMemory(const io::Descriptor& d) override { return real_->MeasureMemory(d); }
  std::size_t Unread(const io::Descriptor& d) override { return real_->Unread(d); }
  void Close(io::Descriptor& d, bool reset) override { real_->Close(d, reset); }
  // Waits only briefly, since the test's own sockets are not watched.
  void Wait(std::optional<Duration> timeout, io::List<io::Descriptor>& ready) override {
    real_->Wait(std::min<Duration>(timeout.value_or(Duration::max()), std::chrono::milliseconds(1)),
                ready);
  }
  void Report(io::Descriptor& d) override { real_->Report(d); }
  void Wake() override { real_->Wake(); }
  Instant Now() override { return now_; }
  WallTime WallNow() override { return real_->WallNow(); }
  std::uint64_t Seed() override { return real_->Seed(); }

 private:
  std::unique_ptr<io::Engine> real_;
  const Instant& now_;
};

}  // namespace

Texts Parsed::Data() const {
  Texts data;
  for (const std::string& line : answers) {
    if (!line.contains(" CNAME ")) data.push_back(line.substr(line.rfind(' ') + 1));
  }
  return data;
}

Parsed Parse(const Message& message) {
  const Packet owned = Decode(message);
  const ldns_pkt* packet = owned.get();
  const Outline outline = ReadOutline(message).value_or(Outline());
  const std::size_t end =
      outline.records.empty() ? outline.question_end : outline.records.back().end;
  Require(end == message.size(), "stray bytes");
  std::string flags;
  for (const auto& [name, set] : {std::pair(" qr", ldns_pkt_qr(packet)),
                                  {" aa", ldns_pkt_aa(packet)},
                                  {" tc", ldns_pkt_tc(packet)},
                                  {" rd", ldns_pkt_rd(packet)},
                                  {" ra", ldns_pkt_ra(packet)},
                                  {" cd", ldns_pkt_cd(packet)}}) {
    if (set) flags += name;
  }
  const Texts questions = Lines(ldns_pkt_question(packet));
  return {.id = ldns_pkt_id(packet),
          .rcode = ldns_pkt_edns_extended_rcode(packet) == 1
                       ? "BADVERS"
                       : Take(ldns_pkt_rcode2str(ldns_pkt_get_rcode(packet))),
          .flags = flags.erase(0, 1),
          .question = questions.empty() ? "" : questions.front(),
          .answers = Lines(ldns_pkt_answer(packet)),
          .authorities = Lines(ldns_pkt_authority(packet)),
          .additionals = Lines(ldns_pkt_additional(packet)),
          .edns_bytes = ldns_pkt_edns_udp_size(packet),
          .dnssec_ok = ldns_pkt_edns_do(packet)};
}

Message QueryFor(const std::string& name, const std::string& type, std::uint16_t edns_bytes) {
  const Packet packet(
      ldns_pkt_query_new(ldns_dname_new_frm_str(name.c_str()),
                         ldns_get_rr_type_by_name(type.c_str()), LDNS_RR_CLASS_IN, LDNS_RD),
      &ldns_pkt_free);
  ldns_pkt_set_id(packet.get(), kQueryId);
  ldns_pkt_set_edns_udp_size(packet.get(), edns_bytes);
  return Encode(packet);
}

Message ResponseTo(const Message& query, const Texts& records, Rcode rcode) {
  const Packet packet = Decode(query);
  ldns_pkt_set_qr(packet.get(), true);
  ldns_pkt_set_ra(packet.get(), true);
  ldns_pkt_set_rcode(packet.get(), static_cast<std::uint8_t>(rcode));
  for (const std::string& line : records) {
    const bool extra = line.starts_with('+');
    ldns_rr* record = nullptr;
    ldns_rr_new_frm_str(&record, line.substr(extra ? 1 : 0).c_str(), 0, nullptr, nullptr);
    Require(record != nullptr, line);
    const auto section = line.contains(" SOA ") ? LDNS_SECTION_AUTHORITY : LDNS_SECTION_ANSWER;
    ldns_pkt_push_rr(packet.get(), extra ? LDNS_SECTION_ADDITIONAL : section, record);
  }
  return Encode(packet);
}

IpAddress Ip(std::string_view text) {
  const std::optional<IpAddress> ip = IpAddress::Parse(text);
  if (!ip) throw std::runtime_error("not an address");
  return *ip;
}

Peer Peer::Dial(const SocketAddress& server, Transport transport) {
  UniqueFd fd = OpenSocket(server, transport);
  const RawSocketAddress raw = server.ToRaw();
  Require(::connect(fd.get(), raw.get(), raw.length) == 0 || errno == EINPROGRESS, "connect");
  if (transport == Transport::kTcp) inpod::ConfigureTcp(fd.get(), {}).value();
  return {std::move(fd), transport};
}

void Peer::Send(const Message& message) const {
  SendRaw(transport_ == Transport::kTcp ? Framed(message) : message);
}

void Peer::SendRaw(Bytes bytes) const {
  Require(std::cmp_equal(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size()),
          "send");
}

std::optional<Message> Peer::Receive() {
  static Message buffer(kMaxMessageBytes);
  const ssize_t count = ::recv(fd(), buffer.data(), buffer.size(), 0);
  if (count == 0 || (count < 0 && errno != EAGAIN)) ended_ = true;
  stream_.insert(stream_.end(), buffer.begin(), buffer.begin() + std::max<ssize_t>(count, 0));
  if (transport_ == Transport::kTcp) return TakeFrame(stream_);
  return count < 0 ? std::nullopt : std::optional(std::exchange(stream_, {}));
}

Ports Ports::Bind(const SocketAddress& wanted) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    Ports ports{wanted, OpenSocket(wanted, Transport::kUdp), OpenSocket(wanted, Transport::kTcp)};
    if (!inpod::Bind(ports.tcp.get(), wanted) || ::listen(ports.tcp.get(), SOMAXCONN) != 0)
      continue;
    ports.address = inpod::LocalAddress(ports.tcp.get()).value();
    if (inpod::Bind(ports.udp.get(), ports.address)) return ports;
  }
  throw std::runtime_error("no free port");
}

void FakeResolver::Poll() {
  Message buffer(2 * kPlainUdpBytes);
  RawSocketAddress from;
  const int udp = ports_.udp.get();
  for (ssize_t count = 0;
       (count = ::recvfrom(udp, buffer.data(), buffer.size(), 0, from.get(), &from.length)) > 0;) {
    Note({Message(buffer.begin(), buffer.begin() + count), Transport::kUdp,
          SocketAddress::FromRaw(from).value_or(SocketAddress()),
          [udp, from](const Message& reply) {
            ::sendto(udp, reply.data(), reply.size(), 0, from.get(), from.length);
          }});
  }
  if (UniqueFd fd{::accept4(ports_.tcp.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
    connections_.emplace_back(std::move(fd), Transport::kTcp);
  }
  for (Peer& peer : connections_) {
    if (std::optional<Message> query = peer.Receive()) {
      Note({*query, Transport::kTcp, {}, [&peer](const Message& reply) { peer.Send(reply); }});
    }
  }
}

void FakeResolver::Note(Heard query) {
  heard.push_back(std::move(query));
  if (on_query) on_query(heard.back());
}

void FakeResolver::AnswerWith(Texts records, Rcode rcode) {
  on_query = [records = std::move(records), rcode](const Heard& asked) {
    asked.reply(ResponseTo(asked.query, records, rcode));
  };
}

DnsTest::DnsTest()
    : resolver_(resolvers_.emplace_back(SocketAddress{Ip("127.0.0.1")})),
      loop_(std::make_unique<FrozenClockEngine>(now_)),
      pod_(std::make_shared<inpod::Pod>(inpod::PodInfo{"uid", "client", "ns1", "default"})),
      directory_(::testing::TempDir() + "culvert-dns-XXXXXX") {
  Require(::mkdtemp(directory_.data()) != nullptr, "mkdtemp");
  options_.resolv_conf_path = directory_ + "/resolv.conf";
  options_.hosts_path = directory_ + "/hosts";
  options_.server_port = resolver_.address().port;
  WriteResolvConf("nameserver 127.0.0.1\n");
  resolver_.AnswerWith({}, Rcode::kNxDomain);
  store_.Upsert(Client());
  store_.Subscribe([this](const mesh::Update& update) {
    if (service_) service_->SetMesh(update.snapshot);
  });
}

DnsTest::~DnsTest() {
  for (const std::string& path : {options_.resolv_conf_path, options_.hosts_path, directory_}) {
    static_cast<void>(std::remove(path.c_str()));
  }
}

mesh::Workload DnsTest::Client() {
  return {.uid = "client",
          .name = "client",
          .ns = "ns1",
          .canonical_name = "shop",
          .ips = {Ip("10.1.0.1")}};
}

void DnsTest::Start() {
  if (service_) return;
  service_ = std::make_unique<Service>(loop_, options_, metrics_);
  service_->SetMesh(store_.Publish());
  Ports ports = Ports::Bind({Ip("127.0.0.1")});
  address_ = ports.address;
  std::vector<UniqueFd> udp;
  std::vector<UniqueFd> tcp;
  udp.push_back(std::move(ports.udp));
  tcp.push_back(std::move(ports.tcp));
  server_ = service_->Serve(pod_, std::move(udp), std::move(tcp));
}

void DnsTest::WriteResolvConf(std::string_view text) const {
  std::ofstream(options_.resolv_conf_path) << text;
}

void DnsTest::WriteHosts(std::string_view text) const {
  std::ofstream(options_.hosts_path) << text;
}

void DnsTest::Turn() {
  loop_.RunOnce();
  for (FakeResolver& resolver : resolvers_) resolver.Poll();
}

void DnsTest::RunUntil(const std::function<bool()>& done) {
  constexpr int kMostTurns = 20'000;
  for (int turn = 0; !done(); ++turn) {
    Require(turn < kMostTurns, "it never happened");
    Turn();
  }
}

void DnsTest::RunUntilIdle() {
  for (int turn = 0; turn < 20; ++turn) Turn();
}

void DnsTest::Advance(Duration time) {
  RunUntilIdle();
  now_ += time;
  RunUntilIdle();
}

Peer DnsTest::Dial(Transport transport) {
  Start();
  store_.Publish();
  return Peer::Dial(address_, transport);
}

Message DnsTest::Await(Peer& peer) {
  std::optional<Message> message;
  RunUntil([&] { return (message = peer.Receive()).has_value(); });
  return message.value_or(Message());
}

void DnsTest::AwaitEnd(Peer& peer) {
  RunUntil([&] { return !peer.Receive() && peer.ended(); });
}

void DnsTest::AwaitHeard(std::size_t count) {
  RunUntil([&] { return resolver_.heard.size() >= count; });
}

Message DnsTest::Exchange(const Message& query, Transport transport) {
  Peer peer = Dial(transport);
  peer.Send(query);
  return Await(peer);
}

Parsed DnsTest::Ask(const std::string& name, const std::string& type) {
  return Parse(Exchange(QueryFor(name, type), transport_));
}

Lookup::Callback DnsTest::Into(Found& found) {
  return [&found](Result<std::vector<IpAddress>> result) { found = std::move(result); };
}

Texts DnsTest::Await(const Found& found) {
  RunUntil([&] { return found.has_value(); });
  const Result<std::vector<IpAddress>> result = found.value_or(Fail("unfinished"));
  if (!result) return {result.error().message};
  Texts texts;
  for (const IpAddress& ip : *result) texts.push_back(ip.ToString());
  std::ranges::sort(texts);
  return texts;
}

std::string DnsTest::MetricsPage() const {
  std::string page;
  telemetry::Registry::Scrape scrape(registry_);
  while (scrape.Next(page)) {
  }
  return page;
}

}  // namespace culvert::dns::testing
