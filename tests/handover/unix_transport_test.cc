#include "handover/unix_transport.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "base/unix_socket.h"

namespace culvert::handover {
namespace {

constexpr Duration kLongTimeout = std::chrono::minutes(1);

std::pair<UnixTransport, UnixTransport> ConnectedPair(Duration answer_time = kLongTimeout) {
  std::array<int, 2> ends{};
  EXPECT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
  return {UnixTransport::Open(UniqueFd(ends[0]), answer_time).value(),
          UnixTransport::Open(UniqueFd(ends[1]), answer_time).value()};
}

std::string TextOf(const SharedBytes& bytes) {
  std::string text;
  for (const SharedBytes::Run& run : bytes.runs()) text += AsText(run.bytes);
  return text;
}

EncodedMessage MessageOf(std::size_t bytes, std::size_t descriptors = 0) {
  EncodedMessage message;
  std::string run;
  for (std::size_t i = 0; i < bytes; ++i) {
    run += static_cast<char>(i % 251);
    if (i % 100'003 == 0 || i + 1 == bytes)
      message.bytes.Append(SharedBytes(std::exchange(run, {})));
  }
  while (message.descriptors.size() < descriptors) {
    message.descriptors.emplace_back(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  }
  return message;
}

TEST(UnixTransport, CarriesMoreBytesAndDescriptorsThanAPacketHolds) {
  const auto pair = ConnectedPair();
  const EncodedMessage sent =
      MessageOf((9 * UnixTransport::kMaxPacketBytes) + 1, kMaxPacketDescriptors + 1);
  const std::jthread sender([&] { EXPECT_TRUE(pair.first.Send(sent)); });

  const Result<EncodedMessage> received = pair.second.Receive(kLongTimeout);

  ASSERT_TRUE(received);
  EXPECT_TRUE(TextOf(received->bytes) == TextOf(sent.bytes));
  EXPECT_EQ(received->descriptors.size(), sent.descriptors.size());
}

// A release is thus either received or known to have failed.
TEST(UnixTransport, StillReceivesWhatWasSentBeforeItStopped) {
  const auto [near, far] = ConnectedPair();
  ASSERT_TRUE(near.Send(MessageOf(3)));

  far.StopReceiving();

  EXPECT_EQ(near.Send(MessageOf(4)).error().code, EPIPE);
  EXPECT_EQ(far.Receive(kLongTimeout).value().bytes.size(), 3U);
  EXPECT_EQ(far.Receive(kLongTimeout).error().code, ECONNRESET);
}

TEST(UnixTransport, ReceivesTheLastMessageOfAPeerThatLeftMessagesUnread) {
  auto [near, far] = ConnectedPair();
  ASSERT_TRUE(far.Send(MessageOf(1)));
  ASSERT_TRUE(near.Send(MessageOf(3)));

  {
    const UnixTransport gone = std::move(near);
  }

  EXPECT_EQ(far.Receive(kLongTimeout).value().bytes.size(), 3U);
}

TEST(UnixTransport, TimesOutOnAPeerThatNeitherSendsNorReceives) {
  const auto [near, far] = ConnectedPair(Duration::zero());

  EXPECT_EQ(near.Receive(Duration::zero()).error().code, ETIMEDOUT);
  EXPECT_EQ(near.Send(MessageOf(16 * kMiB)).error().code, ETIMEDOUT);
}

}  // namespace
}  // namespace culvert::handover
