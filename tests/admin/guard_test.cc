#include "admin/guard.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include "admin/client.h"
#include "inpod/listeners.h"

namespace culvert::admin {
namespace {

TEST(WebPages, AreToldByTheirHost) {
  const auto passes = [](const char* host, bool on_machine) {
    return CheckNotFromWebPage({.host = host}, {.on_machine = on_machine}).has_value();
  };
  for (const char* host : {"", "localhost", "LocalHost.:8", "127.0.0.1:15000", "127.8.8.8", "[::1]",
                           "[::1]:15000", "[::ffff:127.0.0.1]:1"}) {
    EXPECT_TRUE(passes(host, true) && passes(host, false)) << host;
  }
  for (const char* host : {"example.com", "localhost.example.com", "127.0.0.1.example.com:15000",
                           "xlocalhost", "0.0.0.0:15000", "[::]:15000", "0"}) {
    EXPECT_FALSE(passes(host, true) || passes(host, false)) << host;
  }
  EXPECT_FALSE(passes("192.0.2.1:15000", true));
  EXPECT_TRUE(passes("192.0.2.1:15000", false));
}

TEST(WebPages, AreToldByWhatTheBrowserAdds) {
  const auto passes = [](Request request) {
    request.host = "localhost:15000";
    return CheckNotFromWebPage(request, {}).has_value();
  };
  EXPECT_TRUE(passes({.fetch_site = "none"}));
  EXPECT_TRUE(passes({.origin = "http://localhost:15000",
                      .referer = "http://localhost:15000/",
                      .fetch_site = "same-origin"}));
  for (const char* origin : {"null", "http://localhost", "http://localhost:3000",
                             "http://localhost:15000.example", "chrome-extension://a"}) {
    EXPECT_FALSE(passes({.origin = origin})) << origin;
    EXPECT_FALSE(passes({.referer = std::string(origin) + '/'})) << origin;
  }
  EXPECT_FALSE(passes({.fetch_site = "same-site"}));
  EXPECT_FALSE(passes({.fetch_site = "cross-site"}));
}

TEST(Guarded, RefusesACallerWhomItCannotIdentifyOnlyOnAMachine) {
  const auto status = [](const char* path, bool on_machine) {
    int answer = 0;
    Guarded([](const Request&, Reply reply) { reply({kOk}); }, {.on_machine = on_machine})(
        {.path = path}, [&answer](const Response& response) { answer = response.status; });
    return answer;
  };
  EXPECT_EQ(status("/config_dump", true), kForbidden);
  EXPECT_EQ(status("/a_page_of_tomorrow", true), kForbidden);
  EXPECT_EQ(status("/status", true), kOk);
  EXPECT_EQ(status("/config_dump", false), kOk);
}

class ClientTest : public testing::Test {
 protected:
  ClientTest() {
    const RawSocketAddress raw = address_.ToRaw();
    EXPECT_EQ(::connect(client_.get(), raw.get(), raw.length), 0);
    Await(listener_);
    accepted_.Reset(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  }
  static void Await(const UniqueFd& fd) {
    pollfd readable{.fd = fd.get(), .events = POLLIN};
    EXPECT_EQ(::poll(&readable, 1, 60'000), 1);
  }

  UniqueFd listener_ =
      std::move(inpod::ListenOnLoopback(inpod::Pod({}), 0, {.ipv6 = false})->at(0));
  SocketAddress address_ = inpod::LocalAddress(listener_.get()).value();
  UniqueFd client_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  UniqueFd accepted_;
};

TEST_F(ClientTest, KnowsAClientUntilItClosesItsSocket) {
  EXPECT_EQ(ClientOf(accepted_.get()).value().uid, ::geteuid());
  ::shutdown(client_.get(), SHUT_WR);
  Await(accepted_);
  EXPECT_EQ(ClientOf(accepted_.get()).value().uid, ::geteuid());
  client_.Reset();
  EXPECT_FALSE(ClientOf(accepted_.get()));
}

TEST_F(ClientTest, KnowsNoClientThatHasResetItsConnection) {
  const linger reset{.l_onoff = 1, .l_linger = 0};
  ASSERT_EQ(::setsockopt(client_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)), 0);
  client_.Reset();
  EXPECT_FALSE(ClientOf(accepted_.get()));
}

}  // namespace
}  // namespace culvert::admin
