# Prometheus alerts. They need no label beyond job and instance. Each has a row in
# docs/troubleshooting.md. Test with: promtool test rules alerts_test.yaml
groups:
  - name: culvert
    rules:
      - alert: CulvertDown
        expr: up == 0 and on (job, instance) last_over_time(culvert_build_info[6h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer; its pods may have no network"

      # An automatic renewal comes with at least 40% of the lifetime left. Both alerts go on
      # firing after the expiry.
      - alert: CulvertCertificateExpiring
        expr: |
          culvert_certificate_expiry_timestamp_seconds - time()
            < culvert_certificate_lifetime_seconds / 4
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.identity }} is in its last quarter, or has expired"

      - alert: CulvertCaExpiring
        expr: culvert_ca_expiry_timestamp_seconds - time() < culvert_ca_lifetime_seconds / 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} is in its last tenth, or has expired"

      - alert: CulvertCertificateRequestsFailing
        expr: increase(culvert_certificate_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to get a certificate"

      - alert: CulvertConfigurationStale
        expr: culvert_config_age_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been without istiod for over 5 minutes"

      - alert: CulvertConfigurationRejected
        expr: increase(culvert_xds_rejected_resources_total[15m]) > 0 or culvert_local_config_valid == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused some of its configuration"

      - alert: CulvertRevocationsStale
        expr: culvert_crl_valid == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read its revocation lists"

      # A proxy whose traffic is redirected by other means never has these rules.
      - alert: CulvertRedirectionLost
        expr: culvert_redirection_in_place == 0 and max_over_time(culvert_redirection_in_place[7d]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost its redirection rules and cannot put them back"

      - alert: CulvertPolicyMissing
        expr: culvert_missing_policies > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Policy {{ $labels.policy }} has not arrived; what it could deny is refused"

      - alert: CulvertPodsPending
        expr: workload_manager_pending_proxy_count > 0 and on (job, instance) culvert_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot listen in some of its pods"

      # A denial counts as a failure at the client's end, which cannot tell it from any other.
      - alert: CulvertConnectionsFailing
        expr: |
          sum by (job, instance) (rate(istio_tcp_connections_failed_total{response_flags!="DENY"}[5m]))
            / sum by (job, instance) (rate(istio_tcp_connections_opened_total[5m])) > 0.05
          and on (job, instance) culvert_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the connections through {{ $labels.instance }} fail"

      - alert: CulvertWorkerSaturated
        expr: rate(culvert_worker_cpu_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} is over 90% busy"

      - alert: CulvertDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) culvert_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used over 80% of its file descriptors"

      - alert: CulvertLogLinesDropped
        expr: increase(culvert_log_lines_dropped_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "The log of {{ $labels.instance }} has gaps: its reader is too slow"
