#include "tests/simulation/window_audit.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace culvert::simulation {

void WindowAudit::Record(const proxy::ConnectionGroup& group) {
  for (const proxy::ExportedTunnel& tunnel : group.tunnels) {
    const tls::SessionState& tls = tunnel.state.tls;
    // Bytes that wait between TLS and HTTP/2 have been counted by only one of the two.
    if (!tls.pending_plaintext.empty() || !tunnel.state.http2.unparsed.empty()) continue;
    const End& ours = ends_[tls.write.secret.bytes] =
        End{tls.read.sequence, tls.write.sequence, tunnel.state.http2};
    const auto found = ends_.find(tls.read.secret.bytes);
    if (found == ends_.end()) continue;
    const End& theirs = found->second;
    if (ours.records_read != theirs.records_written) continue;
    if (ours.records_written != theirs.records_read) continue;
    Compare(ours.http2, theirs.http2);
    Compare(theirs.http2, ours.http2);
  }
}

void WindowAudit::Compare(const hbone::SessionState& sender, const hbone::SessionState& receiver) {
  environment_.Count("a tunnel's windows are compared");
  EXPECT_EQ(sender.send_window, receiver.receive_window)
      << "the ends of a tunnel disagree on its window";
  for (const hbone::StreamState& sending : sender.streams) {
    const auto receiving = std::ranges::find(receiver.streams, sending.id, &hbone::StreamState::id);
    if (sending.end_sent || receiving == receiver.streams.end()) continue;
    environment_.Count("a stream's windows are compared");
    // A receiver reports an overdrawn window as zero.
    EXPECT_EQ(static_cast<std::uint32_t>(std::max(sending.send_window, 0)),
              receiving->receive_window)
        << "the ends of stream " << sending.id << " disagree on its window";
  }
}

void WindowAudit::Inspect(const Process& process) {
  handover::Runtime& runtime = *process.context().runtime;
  for (std::size_t index = 0; index < runtime.WorkerCount(); ++index) {
    runtime.RunOnWorker(index, [](proxy::Worker& worker) {
      proxy::PassCounts counts;
      worker.BeginPass({}, counts);
    });
    // Connections this few fit in one batch.
    runtime.AwaitWorker(index, [this](proxy::Worker& worker, handover::Runtime::Done done) {
      worker.exporter().Collect([this, done = std::move(done)](
                                    const std::vector<proxy::ConnectionGroup>& groups) mutable {
        for (const proxy::ConnectionGroup& group : groups) Record(group);
        done();
      });
    });
    runtime.RunOnWorker(index, [](proxy::Worker& worker) { worker.exporter().Reset(); });
  }
}

}  // namespace culvert::simulation
