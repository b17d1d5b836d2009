// A client that waits while its server is found and dialled.
#pragma once

#include <optional>
#include <string_view>

#include "io/channel.h"
#include "proxy/connection/arrival.h"
#include "proxy/connection/connection.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

// No byte of the client's is read here, so any attempt can be given up for another. A set-up ends
// in exactly one access line, or in a Connection.
class Setup : public Arrival {
 public:
  void OnCut(std::string_view cause, log::Level level) override;

 protected:
  Setup(ServedPod& pod, const Ends& ends, io::Handle<io::Channel> client, bool holds_socket);
  ~Setup() override = default;

  // The outcome of Dialling(), or that its time is up.
  virtual void OnServerOpened() = 0;
  virtual void OnServerFailed(const Error& error) = 0;
  virtual void OnTimeout() = 0;
  // Nothing, until there is a route. It may point into this object.
  [[nodiscard]] virtual std::optional<telemetry::ConnectionInfo> Info() const = 0;
  // Says no in the client's own protocol. Left alone, a socket is reset.
  virtual void TellClient(Reason reason, const Error& error);

  // Replaces the attempt at a server. Null gives it up.
  void Dialling(io::Handle<io::Channel> server);
  // These two end this object.
  void Refuse(Reason reason, const Error& error);
  void Establish(const telemetry::ConnectionInfo& info, Connection::Path path);

  [[nodiscard]] io::Channel& client() const { return *client_; }
  [[nodiscard]] io::Channel& server() const { return *server_; }
  [[nodiscard]] io::Timer& timer() { return timer_; }

 private:
  class Watcher final : public io::Channel::Listener {
   public:
    Watcher(Setup& setup, bool of_server) : setup_(setup), of_server_(of_server) {}
    ~Watcher() override = default;

    void OnOpened() override { setup_.OnServerOpened(); }
    // Neither side is being read.
    void OnData(MutableBytes /*data*/) override {}
    void OnEnd() override {}
    void OnWritable() override {}
    void OnFailed(const Error& error) override;

   private:
    Setup& setup_;
    bool of_server_;
  };

  void Report(telemetry::Flag flag, std::string_view error, log::Level level) const;

  Instant started_;
  io::Timer timer_;
  Watcher client_watcher_{*this, false};
  Watcher server_watcher_{*this, true};
  io::Handle<io::Channel> client_;
  io::Handle<io::Channel> server_;
};

}  // namespace culvert::proxy
