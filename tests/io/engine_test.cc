// Sockets on the two real engines, over loopback.
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <list>
#include <thread>

#include "io/acceptor.h"
#include "tests/support/sim_world.h"

namespace culvert::io {
namespace {

using test::App;

UniqueFd TcpSocket() { return UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)); }

SocketAddress BindToLoopback(int fd) {
  RawSocketAddress raw = SocketAddress{IpAddress::Loopback(Family::kV4), 0}.ToRaw();
  EXPECT_EQ(bind(fd, raw.get(), raw.length), 0);
  EXPECT_EQ(getsockname(fd, raw.get(), &raw.length), 0);
  return SocketAddress::FromRaw(raw).value_or(SocketAddress());
}

class EngineTest : public testing::TestWithParam<EngineKind> {
 protected:
  void SetUp() override {
    Result<std::unique_ptr<Engine>> engine = MakeEngine(GetParam());
    ASSERT_TRUE(engine) << engine.error().message;
    loop_ = std::make_unique<Loop>(std::move(*engine));
    UniqueFd listener = TcpSocket();
    address_ = BindToLoopback(listener.get());
    ASSERT_EQ(listen(listener.get(), SOMAXCONN), 0);
    acceptor_ = std::make_unique<Acceptor>(
        *loop_, std::move(listener), [this](UniqueFd socket, const SocketAddress& /*peer*/) {
          servers_.emplace_back(Socket::Adopt(*loop_, std::move(socket)));
        });
  }

  bool RunUntil(const std::function<bool()>& condition) {
    bool late = false;
    Timer patience(*loop_, [&late] { late = true; });
    patience.Start(std::chrono::seconds(60));
    while (!condition() && !late) loop_->RunOnce();
    return !late;
  }

  std::pair<App&, App&> Connect() {
    App& client = clients_.emplace_back(Socket::Dial(*loop_, TcpSocket(), address_));
    EXPECT_TRUE(RunUntil([&] { return client.opened && servers_.size() == clients_.size(); }));
    return {client, servers_.back()};
  }

  std::unique_ptr<Loop> loop_;
  SocketAddress address_;
  std::unique_ptr<Acceptor> acceptor_;
  std::list<App> clients_;
  std::list<App> servers_;
};

TEST_P(EngineTest, CarriesMoreThanTheKernelHoldsInBothDirections) {
  const std::pair<App&, App&> ends = Connect();
  const std::string up = test::Pattern(8 * kMiB, 1);
  const std::string down = test::Pattern(8 * kMiB, 2);
  ends.first.Write(up);
  ends.second.Write(down);
  for (App* app : {&ends.first, &ends.second}) {
    app->channel->Finish();
    app->Read();
  }
  ASSERT_TRUE(RunUntil([&] { return ends.first.ended && ends.second.ended; }));
  EXPECT_TRUE(ends.second.received == up);
  EXPECT_TRUE(ends.first.received == down);
}

TEST_P(EngineTest, KeepsSendingToAPeerThatHasHalfClosedAndIsSlowToRead) {
  const std::pair<App&, App&> ends = Connect();
  ends.first.channel->Finish();
  ends.second.Read();
  ASSERT_TRUE(RunUntil([&] { return ends.second.ended; }));
  const std::string reply = test::Pattern(16 * kMiB);
  ends.second.Write(reply);
  ends.second.channel->Finish();
  for (int turn = 0; turn < 500; ++turn) {
    loop_->Post([] {});
    loop_->RunOnce();
  }
  ends.first.Read();
  ASSERT_TRUE(RunUntil([&] { return ends.first.ended || ends.second.failure; }));
  EXPECT_TRUE(ends.first.received == reply) << ends.second.error_text();
}

std::size_t CountIoUringThreads() {
  std::size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name.starts_with("iou-wrk") ? 1 : 0;
  }
  return count;
}

// Left to itself, io_uring would block a thread in such a send, where cancelling it is unsafe.
TEST_P(EngineTest, ASendThatWaitsForAHalfClosedPeerTakesNoThreadAndCanBeFrozen) {
  const std::pair<App&, App&> ends = Connect();
  auto& socket = dynamic_cast<Socket&>(*ends.second.channel);
  const int small = 4 * kKiB;
  ASSERT_EQ(setsockopt(socket.fd(), SOL_SOCKET, SO_SNDBUF, &small, sizeof(small)), 0);
  ends.first.channel->Finish();
  ends.second.Read();
  ASSERT_TRUE(RunUntil([&] { return ends.second.ended; }));
  for (int turn = 0; turn < 2000; ++turn) {
    if (socket.Backlog() == 0) ends.second.Write(test::Pattern(1000));
    loop_->Post([] {});
    loop_->RunOnce();
  }
  ASSERT_GT(socket.Backlog(), 0U);
  EXPECT_EQ(CountIoUringThreads(), 0U);

  socket.Freeze();

  ASSERT_TRUE(RunUntil([&] { return socket.Quiesced() || ends.second.failure; }));
  EXPECT_EQ(ends.second.error_text(), "");
}

// Plays the relay for one direction of two coupled sockets.
struct Forwarder final : App {
  void OnData(MutableBytes data) override {
    sink->channel->Write(data);
    Read();
  }
  void OnForwarded(std::size_t bytes) override {
    forwarded += bytes;
    Read();
  }
  void OnEnd() override { sink->channel->Finish(); }
  void OnWritable() override {
    if (source != nullptr) source->Read();
  }

  App* sink = nullptr;
  App* source = nullptr;
  std::size_t forwarded = 0;
};

TEST_P(EngineTest, CoupledSocketsForwardBulkDataInOrderAndApart) {
  std::array<Forwarder, 4> middles;
  std::array<App*, 2> readers{};
  for (std::size_t pair = 0; pair < readers.size(); ++pair) {
    const std::pair<App&, App&> first = Connect();
    const std::pair<App&, App&> second = Connect();
    Forwarder& in = middles.at(2 * pair);
    Forwarder& out = middles.at((2 * pair) + 1);
    in.Attach(std::move(first.second.channel));
    out.Attach(std::move(second.first.channel));
    Socket::Couple(*in.channel, *out.channel);
    in.sink = &out;
    out.source = &in;
    in.Read();
    first.first.Write(test::Pattern(12 * kMiB, pair));
    first.first.channel->Finish();
    readers.at(pair) = &second.second;
  }
  // The second reader starts late, so that its forwarder's bytes overflow.
  for (std::size_t pair = 0; pair < readers.size(); ++pair) {
    App& reader = *readers.at(pair);
    reader.Read();
    ASSERT_TRUE(RunUntil([&] { return reader.ended; }));
    EXPECT_TRUE(reader.received == test::Pattern(12 * kMiB, pair));
    EXPECT_GT(middles.at(2 * pair).forwarded, kMiB);
  }
}

// The send that takes a reset's error leaves an end of stream for the receive.
TEST_P(EngineTest, AResetThatASendFromTheReceiveBufferMeetsIsNoCleanEnd) {
  const std::pair<App&, App&> first = Connect();
  const std::pair<App&, App&> second = Connect();
  Forwarder in;
  in.Attach(std::move(first.second.channel));
  App& out = second.first;
  in.sink = &out;
  second.second.Abort();
  first.first.Write(test::Pattern(32 * kKiB));
  ASSERT_TRUE(RunUntil([&] { return first.first.channel->Backlog() == 0; }));

  in.Read();

  ASSERT_TRUE(RunUntil([&] { return out.failure.has_value(); }));
  EXPECT_EQ(out.error_code(), ECONNRESET);
  EXPECT_FALSE(out.ended);
}

TEST_P(EngineTest, ARefusedDialFailsWithItsCause) {
  const UniqueFd not_listening = TcpSocket();
  App client(Socket::Dial(*loop_, TcpSocket(), BindToLoopback(not_listening.get())));
  ASSERT_TRUE(RunUntil([&] { return client.failure.has_value(); }));
  EXPECT_EQ(client.error_code(), ECONNREFUSED);
  EXPECT_FALSE(client.opened);
}

TEST_P(EngineTest, DroppingAnUnfinishedSocketIsAResetAfterItsBytes) {
  const std::pair<App&, App&> ends = Connect();
  App& server = ends.second;
  ends.first.Write("last words");
  ends.first.channel.reset();
  server.Read();
  ASSERT_TRUE(RunUntil([&] { return server.failure.has_value(); }));
  EXPECT_EQ(server.received, "last words");
  EXPECT_EQ(server.error_code(), ECONNRESET);
  EXPECT_FALSE(server.ended);
}

TEST_P(EngineTest, AResetIsNoticedWhileReadingIsPaused) {
  const std::pair<App&, App&> ends = Connect();
  ends.second.channel->Pace(0, 0);
  ends.first.Abort();
  ASSERT_TRUE(RunUntil([&] { return ends.second.failure.has_value(); }));
  EXPECT_EQ(ends.second.error_code(), ECONNRESET);
}

TEST_P(EngineTest, AResetIsNoticedAfterAHalfClose) {
  const std::pair<App&, App&> ends = Connect();
  ends.second.Read();
  ends.first.channel->Finish();
  ASSERT_TRUE(RunUntil([&] { return ends.second.ended; }));
  ends.first.Abort();
  ASSERT_TRUE(RunUntil([&] { return ends.second.failure.has_value(); }));
  EXPECT_EQ(ends.second.failure->reason, Reason::kReset);
}

TEST_P(EngineTest, ReadsNoMoreThanWasAskedFor) {
  const std::pair<App&, App&> ends = Connect();
  ends.first.Write("headpayload");
  ends.second.stalled = true;
  ends.second.channel->Pace(4, 0);
  ASSERT_TRUE(RunUntil([&] { return !ends.second.received.empty(); }));
  EXPECT_EQ(ends.second.received, "head");
}

TEST_P(EngineTest, ServesMoreReadySocketsInOneTurnThanThereAreBuffers) {
  for (int i = 0; i < 300; ++i) Connect().second.Read();
  for (const App& client : clients_) client.Write("ping");
  EXPECT_TRUE(RunUntil([&] {
    return std::ranges::all_of(servers_, [](const App& app) { return app.received == "ping"; });
  }));
}

// Each read takes it longer than a slot, so the outcome does not depend on the machine's speed.
struct SlowReader final : App {
  void OnData(MutableBytes data) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    App::OnData(data);
  }
};

class BusyOwner : public EngineTest {
 protected:
  // Makes all of the owner's sockets ready, and runs the loop until it has begun with them.
  void Flood() {
    for (SlowReader& reader : readers_) {
      reader.Attach(std::move(Connect().second.channel));
      reader.channel->SpliceEnd()->set_owner(tenant_->id());
      reader.Read();
    }
    for (const App& client : clients_) {
      if (&client != quiet_client_) client.Write("ping");
    }
    ASSERT_TRUE(RunUntil([this] { return Served() > 1; }));
  }
  [[nodiscard]] std::ptrdiff_t Served() const {
    return std::ranges::count(readers_, "ping", &App::received);
  }
  void SetUp() override {
    EngineTest::SetUp();
    tenant_ = std::make_unique<Scheduler::Tenant>(loop_->scheduler());
  }

  std::unique_ptr<Scheduler::Tenant> tenant_;
  std::array<SlowReader, 150> readers_;  // These are more than the engine has buffers.
  const App* quiet_client_ = nullptr;
};

TEST_P(BusyOwner, HoldsUpAnotherOwnerForNoMoreThanASlot) {
  const std::pair<App&, App&> quiet = Connect();
  quiet_client_ = &quiet.first;
  quiet.second.Read();
  Flood();
  const int fd = quiet.first.channel->SpliceEnd()->fd();
  const Scheduler::Tenant other(loop_->scheduler());
  quiet.second.channel->SpliceEnd()->set_owner(other.id());
  const std::ptrdiff_t before = Served();

  ASSERT_EQ(send(fd, "x", 1, 0), 1);
  ASSERT_TRUE(RunUntil([&] { return quiet.second.received == "x"; }));

  EXPECT_LE(Served() - before, 2);
  EXPECT_TRUE(RunUntil([this] { return Served() == std::ssize(readers_); }));
}

TEST_P(BusyOwner, ClosesItsSocketsWithoutWaitingForTheirTurns) {
  Flood();
  const std::size_t before = loop_->open_descriptors();

  for (SlowReader& reader : readers_) reader.channel.reset();
  loop_->RunOnce();

  EXPECT_EQ(loop_->open_descriptors(), before - readers_.size());
}

TEST_P(EngineTest, AFloodOfConnectionsIsAcceptedOneSlotAtATime) {
  UniqueFd listener = TcpSocket();
  const RawSocketAddress raw = BindToLoopback(listener.get()).ToRaw();
  ASSERT_EQ(listen(listener.get(), SOMAXCONN), 0);
  int accepted = 0;
  const Acceptor acceptor(*loop_, std::move(listener), [&](UniqueFd, const SocketAddress&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    ++accepted;
  });
  std::array<UniqueFd, 40> clients;
  for (UniqueFd& client : clients) {
    client.Reset(socket(AF_INET, SOCK_STREAM, 0));
    ASSERT_EQ(connect(client.get(), raw.get(), raw.length), 0);
  }

  int before = 0;
  EXPECT_TRUE(RunUntil([&] {
    EXPECT_LE(accepted - std::exchange(before, accepted), 1);
    return accepted == std::ssize(clients);
  }));
}

TEST_P(EngineTest, ReleasesEveryDescriptorWithOperationsInFlight) {
  const std::pair<App&, App&> ends = Connect();
  ends.first.Write(test::Pattern(16 * kMiB));
  ends.first.Read();
  ASSERT_TRUE(RunUntil([&] { return ends.first.channel->Backlog() < 16 * kMiB; }));
  clients_.clear();
  servers_.clear();
  acceptor_.reset();
  EXPECT_TRUE(RunUntil([&] { return loop_->open_descriptors() == 0; }));
}

TEST_P(EngineTest, AMessageIsHandledBeforeAConnectionThatArrivedAfterIt) {
  Connect();
  std::size_t accepted_before_message = 0;
  loop_->Post([&] { accepted_before_message = servers_.size(); });
  const UniqueFd client(socket(AF_INET, SOCK_STREAM, 0));
  const RawSocketAddress raw = address_.ToRaw();
  ASSERT_EQ(connect(client.get(), raw.get(), raw.length), 0);
  ASSERT_TRUE(RunUntil([&] { return servers_.size() == 2; }));
  EXPECT_EQ(accepted_before_message, 1U);
}

TEST_P(EngineTest, AMessageThatComesDuringABatchOfConnectionsIsHandledBeforeTheNext) {
  UniqueFd listener = TcpSocket();
  const RawSocketAddress raw = BindToLoopback(listener.get()).ToRaw();
  ASSERT_EQ(listen(listener.get(), SOMAXCONN), 0);
  std::string events;
  const Acceptor acceptor(*loop_, std::move(listener), [&](UniqueFd, const SocketAddress&) {
    events += "connection ";
    loop_->Post([&] { events += "message "; });
  });
  std::array<UniqueFd, 2> clients;
  for (UniqueFd& client : clients) {
    client.Reset(socket(AF_INET, SOCK_STREAM, 0));
    ASSERT_EQ(connect(client.get(), raw.get(), raw.length), 0);
  }

  const std::string expected = "connection message connection message ";
  ASSERT_TRUE(RunUntil([&] { return events.size() == expected.size(); }));
  EXPECT_EQ(events, expected);
}

TEST_P(EngineTest, AnotherThreadsMessagesWakeTheLoopAndRunInOrder) {
  std::vector<int> seen;
  const std::jthread sender([&] {
    for (int i = 0; i < 100; ++i) loop_->Post([&seen, i] { seen.push_back(i); });
  });
  ASSERT_TRUE(RunUntil([&] { return seen.size() == 100; }));
  EXPECT_TRUE(std::ranges::is_sorted(seen));
}

INSTANTIATE_TEST_SUITE_P(, EngineTest, testing::Values(EngineKind::kIoUring, EngineKind::kEpoll),
                         [](const auto& kind) { return std::string(EngineName(kind.param)); });
INSTANTIATE_TEST_SUITE_P(, BusyOwner, testing::Values(EngineKind::kIoUring, EngineKind::kEpoll),
                         [](const auto& kind) { return std::string(EngineName(kind.param)); });

}  // namespace
}  // namespace culvert::io
