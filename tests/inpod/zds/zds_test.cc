// The ZDS client and the registry, against an agent on a real socket.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <cstring>
#include <optional>
#include <set>

#include "base/log_filter.h"
#include "inpod/zds/client.h"

namespace culvert::inpod {
namespace {

using Uids = std::set<std::string>;

// Encodes a length-delimited protobuf field. It is written by hand, so that the field numbers are
// tested too.
std::string Field(int number, const std::string& body) {
  std::string field(1, static_cast<char>((number * 8) + 2));
  if (body.size() >= 128) field += static_cast<char>(128 + (body.size() % 128));
  field += static_cast<char>(body.size() >= 128 ? body.size() / 128 : body.size());
  return field + body;
}

std::string AddPacket(const std::string& uid) {
  return Field(1, Field(1, uid) + Field(2, Field(1, "pod") + Field(2, "ns") + Field(3, "sa")));
}
std::string DelPacket(const std::string& uid) { return Field(2, Field(2, uid)); }
std::string KeepPacket(const std::string& uid) { return Field(5, Field(1, uid)); }
std::string SnapshotPacket() { return Field(3, ""); }

class Zds : public testing::Test, public PodHost {
 protected:
  Result<> Start(const PodPtr& pod) override {
    if (blocked_.contains(pod->uid())) return Fail("port taken");
    EXPECT_TRUE(running_.insert(pod->uid()).second);
    return {};
  }

  void Stop(const std::string& uid, Done done) override {
    boost::asio::post(io_, [this, uid, done = std::move(done)]() mutable {
      EXPECT_EQ(running_.erase(uid), 1);
      done();
    });
  }

  void SetUp() override {
    log::SetFilter(log::Filter(log::Level::kOff));
    client_.emplace(io_, path_, registry_);  // The agent is not there yet.
    sockaddr_un address{.sun_family = AF_UNIX};
    path_.copy(std::data(address.sun_path), sizeof(address.sun_path) - 1);
    ASSERT_EQ(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
    ASSERT_EQ(::listen(listener_.get(), 1), 0);
    AcceptProxy();
  }
  void TearDown() override { ::unlink(path_.c_str()); }

  void RunUntil(const std::function<bool()>& condition) {
    while (!condition()) ASSERT_GT(io_.run_one_for(std::chrono::minutes(1)), 0);
  }

  void AwaitReadable(const UniqueFd& fd) {
    pollfd readable{.fd = fd.get(), .events = POLLIN};
    RunUntil([&] { return ::poll(&readable, 1, 0) > 0; });
  }

  std::string Receive() {
    AwaitReadable(agent_);
    const ZdsPacket packet = ReceiveZdsPacket(agent_.get()).value();
    EXPECT_FALSE(packet.truncated);
    return packet.bytes;
  }

  void AcceptProxy() {
    agent_.Reset();
    AwaitReadable(listener_);
    agent_.Reset(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    EXPECT_EQ(Receive(), "\x08\x01");
  }

  // Returns the reply's bytes, or nothing for a plain ack.
  std::string Send(std::string packet, const std::vector<int>& fds = {}) {
    iovec buffer{packet.data(), packet.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(8 * sizeof(int))> control{};
    msghdr message{.msg_iov = &buffer, .msg_iovlen = 1};
    if (!fds.empty()) {
      const cmsghdr part{CMSG_LEN(fds.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(control.data(), &part, sizeof(part));
      std::memcpy(&control[CMSG_LEN(0)], fds.data(), fds.size() * sizeof(int));
      message.msg_control = control.data();
      message.msg_controllen = CMSG_SPACE(fds.size() * sizeof(int));
    }
    EXPECT_GT(::sendmsg(agent_.get(), &message, MSG_NOSIGNAL), 0);
    const std::string reply = Receive();
    EXPECT_FALSE(reply.empty());
    return reply == Field(1, "") ? "" : reply;
  }

  std::string Add(const std::string& uid) { return Send(AddPacket(uid), {netns_.get()}); }

  void Snapshot(const Uids& uids) {
    for (const std::string& uid : uids) EXPECT_EQ(Add(uid), "");
    EXPECT_EQ(Send(SnapshotPacket()), "");
  }

  boost::asio::io_context io_;
  std::string path_ = fmt::format("{}culvert-zds-{}", testing::TempDir(), ::getpid());
  UniqueFd listener_{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  UniqueFd netns_{::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)};
  UniqueFd agent_;
  Uids running_;
  Uids blocked_;
  PodRegistry registry_{*this, 0};
  std::optional<ZdsClient> client_;
};

TEST_F(Zds, IsSyncedFromTheSnapshotToTheDisconnect) {
  EXPECT_EQ(Add("a"), "");
  EXPECT_FALSE(client_->synced());
  Snapshot({});
  EXPECT_TRUE(client_->synced());
  EXPECT_EQ(registry_.entries().at("a").pod->service_account(), "sa");
  AcceptProxy();
  EXPECT_FALSE(client_->synced());
  EXPECT_EQ(running_, Uids{"a"});
}

TEST_F(Zds, ADeleteIsAcknowledgedOnceThePodHasStopped) {
  Snapshot({"a", "b"});
  EXPECT_EQ(Send(DelPacket("a")), "");
  EXPECT_EQ(running_, Uids{"b"});
  EXPECT_EQ(Send(DelPacket("unknown")), "");
  EXPECT_EQ(registry_.stats().stopped, 1);
}

TEST_F(Zds, ANewSnapshotStopsOnlyWhatItLeavesOut) {
  Snapshot({"added", "kept", "deleted", "gone"});
  AcceptProxy();
  EXPECT_EQ(Send(KeepPacket("kept")) + Send(KeepPacket("never seen")), "");
  EXPECT_EQ(Add("deleted"), "");
  EXPECT_EQ(Send(DelPacket("deleted")), "");
  EXPECT_EQ(running_.size(), 4);
  Snapshot({"added", "new"});
  EXPECT_EQ(running_, (Uids{"added", "kept", "new"}));
  EXPECT_EQ(registry_.stats().started, 5);
}

TEST_F(Zds, APodThatCannotStartIsRetriedAndHoldsUpNothing) {
  blocked_ = {"a"};
  EXPECT_TRUE(Add("a").contains("port taken"));
  Snapshot({"b"});
  EXPECT_TRUE(client_->synced());
  EXPECT_EQ(registry_.stats().pending, 1);
  blocked_.clear();
  RunUntil([this] { return running_.contains("a"); });
  EXPECT_EQ(registry_.stats().pending, 0);
}

TEST_F(Zds, ADeletedPendingPodIsForgotten) {
  Snapshot({});
  blocked_ = {"a"};
  EXPECT_NE(Add("a"), "");
  EXPECT_EQ(Send(DelPacket("a")), "");
  EXPECT_TRUE(registry_.entries().empty());
}

TEST_F(Zds, ABadAddLeavesTheRunningPodAlone) {
  Snapshot({"a"});
  AcceptProxy();
  EXPECT_TRUE(Send(AddPacket("a"), {listener_.get()}).contains("not a network namespace"));
  EXPECT_TRUE(Send(Field(1, Field(1, "b")), {netns_.get()}).contains("no workload_info"));
  Snapshot({});
  EXPECT_EQ(running_, Uids{"a"});
}

TEST_F(Zds, SlipsAfterTheSnapshotAreRefusedOnTheSameConnection) {
  Snapshot({"a"});
  EXPECT_NE(Send(KeepPacket("a")), "");
  EXPECT_NE(Send(SnapshotPacket()), "");
  EXPECT_EQ(Add("b"), "");
  EXPECT_EQ(running_, (Uids{"a", "b"}));
}

TEST_F(Zds, AnUnreadableEntryNeitherBlocksTheSnapshotNorStopsAPod) {
  Snapshot({"a"});
  AcceptProxy();
  EXPECT_TRUE(Send("\x0a\xff").contains("not a WorkloadRequest"));
  EXPECT_TRUE(Send(Field(15, "")).contains("no known payload"));
  EXPECT_TRUE(Send(DelPacket(std::string(2000, 'x'))).contains("longer than 1024"));
  EXPECT_TRUE(Send(AddPacket(std::string(900, '\x01'))).contains("add of"));
  Snapshot({"b"});
  EXPECT_TRUE(client_->synced());
  EXPECT_EQ(running_, (Uids{"a", "b"}));
}

TEST_F(Zds, ADeleteHoldsEvenIfItsSnapshotIsLaterDistrusted) {
  Snapshot({"deleted", "back", "unnamed"});
  AcceptProxy();
  EXPECT_EQ(Send(DelPacket("deleted")), "");
  EXPECT_EQ(Send(DelPacket("back")), "");
  EXPECT_EQ(Add("back"), "");
  EXPECT_NE(Send("\x0a\xff"), "");
  Snapshot({});
  EXPECT_EQ(running_, (Uids{"back", "unnamed"}));
}

TEST_F(Zds, AnUnreadableLiveRequestClosesItsDescriptorsAndAsksForASnapshot) {
  Snapshot({"a"});
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), 0);
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  EXPECT_TRUE(Send(AddPacket("b"), std::vector(5, writer.get())).contains("several descriptors"));
  writer.Reset();
  char byte = 0;
  EXPECT_EQ(::read(reader.get(), &byte, 1), 0);
  EXPECT_EQ(Receive(), "");
  AcceptProxy();
  EXPECT_EQ(running_, Uids{"a"});
}

}  // namespace
}  // namespace culvert::inpod
