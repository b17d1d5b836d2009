// The connections of one run, and which of them a fault is allowed to harm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>

#include "base/pinned.h"
#include "tests/simulation/application.h"
#include "tests/simulation/environment.h"
#include "tests/simulation/fabric.h"

namespace culvert::simulation {

class Traffic : Pinned {
 public:
  Traffic(Environment& environment, Fabric& fabric) : environment_(environment), fabric_(fabric) {}

  // Opens a connection, or has an application write, stall, resume or close, or breaks a tunnel.
  void ActAtRandom();
  void ResumeReaders();
  void FinishWriters();
  [[nodiscard]] bool AllClosed() const;

  // Call it just before `process` is killed. It excuses the connections that depend on the process.
  void NoteDeath(test::ProcessId process, std::size_t node);
  // Call it when every proxy has had the chance to notice the tunnels that were cut.
  void NoteTunnelsSound() { tunnels_suspect_ = false; }

  // Checks how each connection has ended.
  void Verify();

 private:
  enum class Path : std::uint8_t { kHbone, kService, kDoubleHbone, kPassthrough, kPlaintext };

  // As an actor, it accepts on the server's listener.
  struct Connection final : Actor {
    explicit Connection(Environment& shared) : Actor(shared.scheduler), environment(shared) {}

    [[nodiscard]] bool Runnable() const override;
    void RunStep() override;
    [[nodiscard]] bool tunnelled() const { return path < Path::kPassthrough; }

    Environment& environment;
    Path path = Path::kHbone;
    std::size_t client_node = 0;  // The server is on the other node, if both are in the mesh.
    bool denied = false;
    bool excused = false;  // It may end in an error.
    bool outlived_a_death = false;
    int listener = -1;
    Transfer upload;
    Transfer download;
    std::optional<Application> client;
    std::list<Application> servers;  // After a fault, a retry may reach the server again.
  };

  void Open();
  [[nodiscard]] Path ChoosePath();
  [[nodiscard]] std::string_view ChoosePayload();
  void BreakTunnel();
  [[nodiscard]] static bool DependsOn(const Connection& connection, test::ProcessId process,
                                      std::size_t node, bool owns_tunnel);
  void Verify(const Connection& connection);

  Environment& environment_;
  Fabric& fabric_;
  std::deque<Connection> connections_;
  // A pool may still hold a tunnel that was cut, and give it to a new connection.
  bool tunnels_suspect_ = false;
};

}  // namespace culvert::simulation
