#include "admin/http/server.h"

#include <gtest/gtest.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <csignal>
#include <ctime>

#include "inpod/listeners.h"
#include "tests/admin/bodies.h"

namespace culvert::admin {
namespace {

class HttpServerTest : public testing::Test {
 protected:
  void Start(const ServerLimits& limits = {.request_time = std::chrono::hours(1)}) {
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    UniqueFd listener =
        std::move(inpod::ListenOnLoopback(inpod::Pod({}), 0, {.ipv6 = false})->at(0));
    address_ = inpod::LocalAddress(listener.get()).value();
    server_ = HttpServer::Start(io_, std::move(listener),
                                std::bind_front(&HttpServerTest::Answer, this), limits)
                  .value();
  }

  void Answer(const Request& request, Reply reply) {
    if (request.path == "/later") {
      held_ = std::move(reply);
    } else if (request.path == "/pieces") {
      reply({.source = [count = 0](std::string& out) mutable {
        if (count % 2 == 0) out += "piece";
        return ++count < 3;
      }});
    } else if (request.path == "/endless") {
      reply({.source = [this](std::string& out) {
        out.append(64 * kKiB, 'x');
        ++endless_pieces_;
        return true;
      }});
    } else {
      reply({kOk, request.method + ' ' + request.path + ' ' + request.query});
    }
  }

  UniqueFd Send(std::string_view request) {
    UniqueFd fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const RawSocketAddress raw = address_.ToRaw();
    EXPECT_EQ(::connect(fd.get(), raw.get(), raw.length), 0);
    EXPECT_EQ(::send(fd.get(), request.data(), request.size(), 0), std::ssize(request));
    return fd;
  }

  // Runs the server until it closes the connection.
  std::string ReadToEnd(const UniqueFd& fd) {
    std::string all;
    const Instant give_up = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (std::chrono::steady_clock::now() < give_up) {
      std::array<char, 4096> buffer{};
      const ssize_t size = ::recv(fd.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
      if (size == 0 || (size < 0 && errno != EAGAIN)) return all;
      all.append(buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
      if (size < 0) io_.run_one_for(std::chrono::milliseconds(10));
    }
    ADD_FAILURE() << "the connection stayed open";
    return all;
  }

  std::string Exchange(std::string_view request) { return ReadToEnd(Send(request)); }
  bool Answers() { return Exchange("GET /a HTTP/1.0\r\n\r\n").ends_with("GET /a "); }

  boost::asio::io_context io_;
  SocketAddress address_;
  Reply held_;
  int endless_pieces_ = 0;
  std::unique_ptr<HttpServer> server_;
};

TEST_F(HttpServerTest, AnswersPipelinedRequestsInOrder) {
  Start();
  const std::string text = Exchange(
      "POST /a?x=1 HTTP/1.1\r\nhost: h\r\ncontent-length: 2\r\n\r\nhiHEAD /b HTTP/1.1\r\nhost: "
      "h\r\n\r\n"
      "GET /c HTTP/1.1\r\nhost: h\r\nconnection: close\r\n\r\n");
  EXPECT_TRUE(text.contains("content-length: 11\r\n\r\nPOST /a x=1HTTP/1.1 200 OK\r\n")) << text;
  EXPECT_FALSE(text.contains("HEAD /b"));
  EXPECT_TRUE(text.ends_with("GET /c "));
}

TEST_F(HttpServerTest, StreamsInChunksAndAnEmptyPieceIsNotTheEnd) {
  Start();
  EXPECT_TRUE(Exchange("GET /pieces HTTP/1.1\r\nhost: h\r\nconnection: close\r\n\r\n")
                  .ends_with("chunked\r\n\r\n5\r\npiece\r\n5\r\npiece\r\n0\r\n\r\n"));
}

TEST_F(HttpServerTest, CompressesAStreamWhenAsked) {
  Start();
  const std::string text = Exchange("GET /pieces HTTP/1.0\r\naccept-encoding: br, gzip\r\n\r\n");
  EXPECT_TRUE(text.contains("content-encoding: gzip"));
  EXPECT_EQ(Gunzip(text.substr(text.find("\r\n\r\n") + 4)), "piecepiece");
}

TEST_F(HttpServerTest, RefusesMalformedAndOversizedRequests) {
  Start();
  EXPECT_TRUE(Exchange("\x16\x03\x01 hello\r\n\r\n").starts_with("HTTP/1.1 400 "));
  EXPECT_TRUE(Exchange("POST / HTTP/1.0\r\ncontent-length: 8192\r\n\r\n" + std::string(8192, 'x'))
                  .contains(" 200 "));
  EXPECT_TRUE(
      Exchange("POST / HTTP/1.1\r\nhost: h\r\ncontent-length: 8193\r\n\r\n").contains(" 400 "));
  EXPECT_TRUE(
      Exchange("GET / HTTP/1.1\r\nhost: h\r\nx: " + std::string(9000, 'x')).contains(" 431 "));
  EXPECT_TRUE(Answers());
}

TEST_F(HttpServerTest, TakesAnAbsoluteTarget) {
  Start();
  const auto get = [this](const std::string& target) {
    return Exchange("GET " + target + " HTTP/1.1\r\nhost: h\r\nconnection: close\r\n\r\n");
  };
  EXPECT_TRUE(get("http://h:1/a?x=/1").ends_with("GET /a x=/1"));
  EXPECT_TRUE(get("HTTP://[::1]:1?x").ends_with("GET / x"));
  for (const char* target : {"a", "h:1", "ftp://h/a", "http:///a", "http://user@h/a"}) {
    EXPECT_TRUE(get(target).starts_with("HTTP/1.1 400 ")) << target;
  }
}

TEST_F(HttpServerTest, NeedsOneValidHost) {
  Start();
  const auto status = [this](const std::string& rest) {
    return Exchange("GET /a HTTP/" + rest + "connection: close\r\n\r\n").substr(9, 3);
  };
  for (const std::string host : {"", "Pod_1.example", "10.0.0.1:15021", "[fd00::1]:15021"}) {
    EXPECT_EQ(status("1.1\r\nhost: " + host + "\r\n"), "200") << host;
  }
  for (const char* rest : {"1.1\r\n", "1.1\r\nhost: a\r\nhost: a\r\n", "1.1\r\nhost: a b\r\n",
                           "1.1\r\nhost: a:b\r\n", "1.0\r\nhost: a\r\nhost: b\r\n"}) {
    EXPECT_EQ(status(rest), "400") << rest;
  }
}

TEST_F(HttpServerTest, NeverTakesABodyForTheNextRequest) {
  Start();
  const std::string head = "POST /a HTTP/1.1\r\nhost: h\r\ntransfer-encoding: ";
  const std::string next = "GET /b HTTP/1.0\r\n\r\n";
  const std::string refused = Exchange(head + "gzip\r\n\r\n" + next);
  EXPECT_TRUE(refused.starts_with("HTTP/1.1 400 "));
  EXPECT_FALSE(refused.contains("GET /b"));
  EXPECT_TRUE(Exchange(head + "chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n" + next).ends_with("GET /b "));
}

TEST_F(HttpServerTest, AnswersAClientThatHoldsItsBodyBack) {
  Start();
  EXPECT_TRUE(
      Exchange("POST /a HTTP/1.1\r\nhost: h\r\nexpect: 100-continue\r\ncontent-length: 1\r\n\r\n")
          .ends_with("POST /a "));
}

TEST_F(HttpServerTest, DatesItsResponses) {
  Start();
  const std::time_t before = std::time(nullptr);
  const std::string text = Exchange("GET /a HTTP/1.0\r\n\r\n");
  std::tm date{};
  ASSERT_NE(
      ::strptime(text.substr(text.find("date: ")).c_str(), "date: %a, %d %b %Y %T GMT", &date),
      nullptr);
  EXPECT_GE(::timegm(&date), before);
  EXPECT_LE(::timegm(&date), std::time(nullptr));
}

TEST_F(HttpServerTest, HangsUpOnAHeadThatNeverEnds) {
  Start({.request_time = std::chrono::milliseconds(1)});
  EXPECT_EQ(Exchange("GET / HT"), "");
}

TEST_F(HttpServerTest, HangsUpOnAClientThatTakesNoMoreOfItsResponse) {
  std::string reached;
  Start({.request_time = std::chrono::hours(1),
         .write_time = std::chrono::milliseconds(1),
         .on_reached = [&reached](std::string_view limit) { reached = limit; }});
  const UniqueFd stalled = Send("GET /endless HTTP/1.1\r\nhost: h\r\n\r\n");
  while (reached.empty()) ASSERT_GT(io_.run_one_for(std::chrono::minutes(1)), 0U);
  EXPECT_EQ(reached, "write_time");
  EXPECT_FALSE(ReadToEnd(stalled).ends_with("0\r\n\r\n"));
}

TEST_F(HttpServerTest, AClientThatDoesNotReadPausesOnlyItsOwnBody) {
  Start();
  const UniqueFd stalled = Send("GET /endless HTTP/1.1\r\nhost: h\r\n\r\n");
  EXPECT_TRUE(Answers());
  io_.poll();  // Returns only because the body waits for its reader.
  EXPECT_GT(endless_pieces_, 0);
  EXPECT_TRUE(Answers());
}

TEST_F(HttpServerTest, TheOldestIdleClientMakesWayForANewOne) {
  Start({.request_time = std::chrono::hours(1), .connections = 2});
  const UniqueFd oldest = Send("");
  const UniqueFd second = Send("");
  EXPECT_TRUE(Answers());
  EXPECT_EQ(ReadToEnd(oldest), "");
}

TEST_F(HttpServerTest, APageMayAnswerLaterOrAfterTheServerHasGone) {
  Start();
  const UniqueFd first = Send("GET /later HTTP/1.0\r\n\r\n");
  while (!held_) io_.run_one();
  std::exchange(held_, nullptr)({kOk, "at last"});
  EXPECT_TRUE(ReadToEnd(first).ends_with("at last"));

  const UniqueFd second = Send("GET /later HTTP/1.0\r\n\r\n");
  while (!held_) io_.run_one();
  server_.reset();
  held_({kOk, "too late"});
  EXPECT_EQ(ReadToEnd(second), "");
}

}  // namespace
}  // namespace culvert::admin
