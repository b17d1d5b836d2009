#include <gtest/gtest.h>
#include <sys/socket.h>

#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/unique_fd.h"
#include "control/grpc/channel.h"
#include "tests/control/grpc/server.h"
#include "tests/support/event_loop.h"

namespace culvert::control {
namespace {

using namespace std::chrono_literals;
using test::ServerCall;
using testing::IsSubstring;
using enum CallEnd::Kind;
using Texts = std::vector<std::string>;

struct Outcome {
  Texts messages;
  std::optional<CallEnd> end;
  std::unique_ptr<Call> call;
};

void Echo(ServerCall& call) {
  while (const std::optional<std::string> message = call.Read()) call.Write(*message);
  call.Finish(GRPC_STATUS_OK);
}

void TellToken(ServerCall& call) {
  call.Write(call.Header("authorization") + ", " + call.Header("clusterid"));
  call.Finish(GRPC_STATUS_OK);
}

class ChannelTest : public testing::Test {
 protected:
  void Serve(test::GrpcServer::Script script, const std::string& san = "IP:127.0.0.1") {
    server_.emplace(authority_.Issue({.sans = {san}}), std::move(script));
    options_.server.port = server_->port();
  }

  void Start(Outcome& outcome) {
    if (!channel_) channel_ = MakeGrpcChannel(loop_.io(), options_).value();
    outcome.call = channel_->Start(
        "/test.Service/Method",
        {.on_message = [&](const Message& each) { outcome.messages.emplace_back(each.bytes()); },
         .on_end = [&](const CallEnd& end) { outcome.end = end; }});
  }

  CallEnd AwaitEnd(Outcome& outcome) {
    EXPECT_TRUE(loop_.RunUntil([&] { return outcome.end.has_value(); }));
    return outcome.end.value_or(CallEnd{kFailed, "no end"});
  }

  // Returns the replies to a call that must end as `kind`, for a cause that mentions `cause`.
  Texts Exchange(const Texts& requests, CallEnd::Kind kind = kOk, const char* cause = "") {
    Outcome outcome;
    Start(outcome);
    for (const std::string& request : requests) outcome.call->Send(request);
    outcome.call->EndSending();
    const CallEnd end = AwaitEnd(outcome);
    EXPECT_EQ(end.kind, kind) << end.cause;
    EXPECT_PRED_FORMAT2(IsSubstring, cause, end.cause);
    return outcome.messages;
  }

  // Opens a port that takes connections and says nothing or, if not `listening`, refuses them.
  UniqueFd UsePort(bool listening) {
    UniqueFd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    RawSocketAddress raw = SocketAddress{IpAddress::Loopback(Family::kV4), 0}.ToRaw();
    EXPECT_EQ(::bind(socket.get(), raw.get(), raw.length), 0);
    EXPECT_EQ(::getsockname(socket.get(), raw.get(), &raw.length), 0);
    EXPECT_TRUE(!listening || ::listen(socket.get(), 1) == 0);
    options_.server.port = SocketAddress::FromRaw(raw).value_or(SocketAddress()).port;
    return socket;
  }

  test::Authority authority_ = test::Authority::Root();
  test::ScratchDirectory files_;
  test::EventLoop loop_;
  ChannelOptions options_{.server = {"127.0.0.1"},
                          .roots = authority_.root_pem(),
                          .token = "",
                          .connect_timeout = 1min};
  std::optional<test::GrpcServer> server_;
  std::unique_ptr<Channel> channel_;
};

TEST_F(ChannelTest, CarriesMessagesOfEverySizeInOrder) {
  Serve(Echo);
  const Texts requests = {"first", "", std::string(3 * kMiB, 'x'), "last"};
  EXPECT_TRUE(Exchange(requests) == requests);
}

TEST_F(ChannelTest, SendsTheMethodTheAuthorityAndExtraHeaders) {
  Serve([](ServerCall& call) {
    for (const auto& text : {call.method(), call.authority(), call.Header("x_y")}) call.Write(text);
    call.Finish(GRPC_STATUS_OK);
  });
  options_.headers = {{"x_y", "z"}};
  EXPECT_EQ(Exchange({}), (Texts{"/test.Service/Method", options_.server.ToString(), "z"}));
}

TEST_F(ChannelTest, RefusesAHeaderThatCannotBeSentWithoutQuotingIt) {
  options_.headers = {{"key", "secret\n"}};
  EXPECT_EQ(MakeGrpcChannel(loop_.io(), options_).error().message,
            "the value of header key must be printable ASCII");
}

TEST_F(ChannelTest, ReadsAndTrimsTheTokenForEachCall) {
  Serve(TellToken);
  options_.token = files_.Path("token");
  Exchange({}, kNotStarted, "No such file");
  files_.Write("token", "one\n");
  EXPECT_EQ(Exchange({}), Texts{"Bearer one, Kubernetes"});
  files_.Write("token", "two");
  EXPECT_EQ(Exchange({}), Texts{"Bearer two, Kubernetes"});
  files_.Write("token", "\n");
  Exchange({}, kNotStarted, "is empty");
  files_.Write("token", "two\nlines");
  Exchange({}, kNotStarted, "the token is not printable ASCII");
}

TEST_F(ChannelTest, TakesATokenThatIsNoPathLiterally) {
  Serve(TellToken);
  options_.token = "a.b.c";
  EXPECT_EQ(Exchange({}), Texts{"Bearer a.b.c, Kubernetes"});
}

TEST_F(ChannelTest, SendsNeitherTokenNorClusterIfTheDefaultFileIsMissing) {
  Serve(TellToken);
  options_.token = kDefaultToken;
  EXPECT_EQ(Exchange({}), Texts{"absent, absent"});
}

TEST_F(ChannelTest, RefusesAServerUnderAnotherRoot) {
  Serve(Echo);
  options_.roots = test::Authority::Root("other").root_pem();
  Exchange({}, kNotStarted, "its certificate was refused");
}

TEST_F(ChannelTest, TrustsAnIntermediateWithoutItsRootAndNoSiblingOfIt) {
  const test::Authority root = authority_;
  authority_ = root.Intermediate();
  Serve(Echo);
  options_.roots = files_.Path("roots");
  files_.Write("roots", root.Intermediate().pem());
  Exchange({}, kNotStarted, "its certificate was refused");
  files_.Write("roots", authority_.pem());
  EXPECT_EQ(Exchange({"a"}), Texts{"a"});
}

TEST_F(ChannelTest, FindsItsRootBetweenNamesakes) {
  authority_ = authority_.Intermediate("intermediate", {.key_id = ""});
  Serve(Echo);
  options_.roots = test::Authority::Root().pem() + options_.roots + test::Authority::Root().pem();
  EXPECT_EQ(Exchange({"a"}), Texts{"a"});
}

TEST_F(ChannelTest, RefusesAServerWithAnotherName) {
  Serve(Echo, "DNS:istiod.example");
  options_.alt_hostname = "other.example";
  Exchange({}, kNotStarted, "hostname mismatch");
}

TEST_F(ChannelTest, AcceptsTheAlternativeName) {
  Serve(Echo, "DNS:istiod.example");
  options_.alt_hostname = "istiod.example";
  EXPECT_EQ(Exchange({"a"}), Texts{"a"});
}

TEST_F(ChannelTest, ReadsTheRootsForEachConnectionAndKeepsTheLastGood) {
  Serve(Echo);
  options_.roots = files_.Path("roots");
  Exchange({}, kNotStarted, "No such file");
  const std::string other = test::Authority::Root("other").root_pem();
  files_.Write("roots", other + authority_.root_pem());
  Exchange({});
  files_.Write("roots", "garbage");
  Exchange({});
  files_.Write("roots", other);
  Exchange({}, kNotStarted, "its certificate was refused");
}

// The server has no ML-KEM. Before OpenSSL 3.5, neither have we.
TEST_F(ChannelTest, NeverSettlesForLessThanThePostQuantumPolicy) {
  Serve(Echo);
  options_.tls_policy.pqc = true;
  Exchange({"a"}, kNotStarted, tls::CheckPolicy(options_.tls_policy) ? "TLS failed" : "MLKEM");
}

TEST_F(ChannelTest, NamesARefusedConnection) {
  const UniqueFd port = UsePort(/*listening=*/false);
  Exchange({}, kNotStarted, "Connection refused");
}

TEST_F(ChannelTest, GivesUpOnAHandshakeThatHangs) {
  const UniqueFd port = UsePort(/*listening=*/true);
  options_.connect_timeout = 20ms;
  Exchange({}, kNotStarted, "timed out");
}

TEST_F(ChannelTest, ReportsTheServersStatus) {
  Serve([](ServerCall& call) {
    call.Finish(static_cast<grpc_status_code>(std::stoi(call.Read().value_or("0"))), "because");
  });
  Exchange({"16"}, kFailed, "UNAUTHENTICATED: because");
  Exchange({"14"}, kInterrupted, "UNAVAILABLE: because");
}

TEST_F(ChannelTest, TellsARateLimitFromASizeLimit) {
  Serve([](ServerCall& call) {
    call.Finish(GRPC_STATUS_RESOURCE_EXHAUSTED, call.Read().value_or("").c_str());
  });
  Exchange({"request rate limit exceeded"}, kFailed, "RESOURCE_EXHAUSTED");
  Exchange({"grpc: received message larger than max (5 vs. 4)"}, kTooLarge, "RESOURCE_EXHAUSTED");
}

TEST_F(ChannelTest, KnowsWhileAMessageIsArriving) {
  Serve(Echo);
  Outcome outcome;
  Start(outcome);
  EXPECT_FALSE(outcome.call->receiving());
  outcome.call->Send(std::string(kMiB, 'x'));
  ASSERT_TRUE(loop_.RunUntil([&] { return outcome.call->receiving(); }));
  EXPECT_TRUE(outcome.messages.empty());
  ASSERT_TRUE(loop_.RunUntil([&] { return !outcome.messages.empty(); }));
  EXPECT_FALSE(outcome.call->receiving());
}

TEST_F(ChannelTest, RefusesAMessageOneByteOverTheLimit) {
  Serve(Echo);
  options_.max_message_bytes = 1000;
  EXPECT_EQ(Exchange({std::string(1000, 'x')}).size(), 1);
  EXPECT_EQ(Exchange({std::string(1001, 'x')}, kTooLarge, "1001 vs. 1000"), Texts{});
}

TEST_F(ChannelTest, CutsOffAHugeMessageBeforeItHasArrived) {
  Serve([](ServerCall& call) { call.Write(std::string(16 * kMiB, 'x')); });
  options_.max_message_bytes = 1000;
  EXPECT_EQ(Exchange({}, kTooLarge, "larger than the limit of 1000 bytes"), Texts{});
}

TEST_F(ChannelTest, TheLimitIsForEachMessageNotForTheirSum) {
  Serve([](ServerCall& call) {
    for (int i = 0; i < 24; ++i) call.Write(std::string(kMiB, 'x'));
    call.Finish(GRPC_STATUS_OK);
  });
  options_.max_message_bytes = kMiB;
  EXPECT_EQ(Exchange({}).size(), 24);
}

TEST_F(ChannelTest, GivesUpOnAServerThatDoesNotRead) {
  Serve(Echo);
  Exchange(Texts(17, std::string(kMiB, 'x')), kFailed, "not reading");
}

TEST_F(ChannelTest, CallsShareAConnectionOnlyWhileTheyOverlap) {
  Serve([](ServerCall& call) {
    call.Write(call.peer());
    call.Finish(GRPC_STATUS_OK);
  });
  Outcome first;
  Start(first);
  const Texts second = Exchange({});
  AwaitEnd(first);
  EXPECT_EQ(first.messages, second);
  EXPECT_NE(Exchange({}), second);
}

TEST_F(ChannelTest, AServerThatStopsInterruptsItsCalls) {
  Serve(Echo);
  Outcome outcome;
  Start(outcome);
  outcome.call->Send("a");
  ASSERT_TRUE(loop_.RunUntil([&] { return !outcome.messages.empty(); }));
  const auto stopped = std::async(std::launch::async, [this] { server_.reset(); });
  EXPECT_EQ(AwaitEnd(outcome).kind, kInterrupted);
  stopped.wait();
}

TEST_F(ChannelTest, ACallThatIsDestroyedIsNotHeardFromAgain) {
  Serve(Echo);
  Outcome connecting;
  Start(connecting);
  connecting.call.reset();
  Outcome running;
  Start(running);
  running.call->Send("a");
  ASSERT_TRUE(loop_.RunUntil([&] { return !running.messages.empty(); }));
  running.call->Send("b");
  running.call.reset();

  EXPECT_EQ(Exchange({"c"}), Texts{"c"});
  EXPECT_EQ(running.messages, Texts{"a"});
  EXPECT_FALSE(connecting.end || running.end);
}

TEST_F(ChannelTest, ReachesAUnixSocket) {
  options_.unix_socket = files_.Path("agent.sock");
  Exchange({}, kNotStarted, "agent.sock: cannot connect");
  server_.emplace(options_.unix_socket, Echo);
  EXPECT_EQ(Exchange({"a"}), Texts{"a"});
}

TEST(ServerAddressTest, ParsesEveryForm) {
  for (const auto& [text, expected] : std::vector<Header>{{"istiod:15012", "istiod:15012"},
                                                          {"https://Istiod.svc/", "istiod.svc:443"},
                                                          {" 10.0.0.1:1 ", "10.0.0.1:1"},
                                                          {"[::1]:80", "[::1]:80"},
                                                          {"[::1]", "[::1]:443"}}) {
    EXPECT_EQ(ServerAddress::Parse(text).value().ToString(), expected);
  }
}

TEST(ServerAddressTest, RefusesWhatCouldNeverConnect) {
  for (const char* text :
       {"", ":1", "a:", "a:0", "a:65536", "http://a:1", "::1", "[a]:1", "a b:1", "a:1/path", "["}) {
    EXPECT_FALSE(ServerAddress::Parse(text)) << text;
  }
}

}  // namespace
}  // namespace culvert::control
