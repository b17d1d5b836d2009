#include "handover/link.h"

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

constexpr Duration kAmpleTime = std::chrono::minutes(1);

std::pair<Link, Link> LinkedPair(Duration answer_time = kAmpleTime) {
  std::array<int, 2> ends{};
  EXPECT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
  return {Link::Open(UniqueFd(ends[0]), answer_time).value(),
          Link::Open(UniqueFd(ends[1]), answer_time).value()};
}

Envelope EnvelopeOf(std::size_t bytes, std::size_t descriptors = 0) {
  Envelope envelope;
  for (std::size_t i = 0; i < bytes; ++i)
    envelope.bytes.push_back(static_cast<std::uint8_t>(i % 251));
  while (envelope.descriptors.size() < descriptors) {
    envelope.descriptors.emplace_back(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  }
  return envelope;
}

TEST(Link, CarriesMoreBytesAndDescriptorsThanAPacketHolds) {
  const auto links = LinkedPair();
  const Envelope sent = EnvelopeOf((9 * Link::kMaxPacketBytes) + 1, kMaxPacketDescriptors + 1);
  const std::jthread sender([&] { EXPECT_TRUE(links.first.Send(sent)); });

  const Result<Envelope> received = links.second.Receive(kAmpleTime);

  ASSERT_TRUE(received);
  EXPECT_EQ(received->bytes, sent.bytes);
  EXPECT_EQ(received->descriptors.size(), sent.descriptors.size());
}

// A release is thus either heard or known to have failed.
TEST(Link, StillReceivesWhatWasSentBeforeItStopped) {
  const auto [near, far] = LinkedPair();
  ASSERT_TRUE(near.Send(EnvelopeOf(3)));

  far.StopReceiving();

  EXPECT_EQ(near.Send(EnvelopeOf(4)).error().code, EPIPE);
  EXPECT_EQ(far.Receive(kAmpleTime).value().bytes.size(), 3U);
  EXPECT_EQ(far.Receive(kAmpleTime).error().code, ECONNRESET);
}

TEST(Link, ReceivesTheLastWordsOfAnEndThatLeftMessagesUnread) {
  auto [near, far] = LinkedPair();
  ASSERT_TRUE(far.Send(EnvelopeOf(1)));
  ASSERT_TRUE(near.Send(EnvelopeOf(3)));

  {
    const Link gone = std::move(near);
  }

  EXPECT_EQ(far.Receive(kAmpleTime).value().bytes.size(), 3U);
}

TEST(Link, GivesUpOnAnEndThatNeitherSpeaksNorListens) {
  const auto [near, far] = LinkedPair(Duration::zero());

  EXPECT_EQ(near.Receive(Duration::zero()).error().code, ETIMEDOUT);
  EXPECT_EQ(near.Send(EnvelopeOf(16 * kMiB)).error().code, ETIMEDOUT);
}

}  // namespace
}  // namespace culvert::handover
