#include "dns/metrics.h"

namespace culvert::dns {

Metrics::Metrics(telemetry::Registry& registry)
    : table_(registry.AddTable({"request_query_type", "request_protocol",
                                "source_canonical_service", "source_canonical_revision"},
                               kForwardTime.first + kForwardTime.width())) {
  registry.AddColumn({"istio_dns_upstream_failures_total",
                      "Forwarded DNS queries that got no answer, or an error other than NXDOMAIN."},
                     table_, kFailures);
  registry.AddHistogram({"istio_dns_upstream_request_duration_seconds",
                         "How long forwarded DNS queries took.", telemetry::MetricType::Histogram},
                        table_, kForwardTime);
  registry.AddColumn({"istio_dns_upstream_requests_total",
                      "DNS queries that the mesh had no answer to, cached ones included."},
                     table_, kForwards);
  registry.AddColumn({"istio_dns_requests_total", "Well-formed DNS queries from pods."}, table_,
                     kRequests);
}

}  // namespace culvert::dns
