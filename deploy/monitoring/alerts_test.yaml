# Each case has a time at which its alert is quiet and one at which it fires. Samples are 1m apart.
rule_files: [alerts.yaml]

tests:
  - name: a proxy that stops answering, but no other target
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x9 0x20}
      - {series: 'up{instance="other"}', values: 0x30}
      - {series: 'culvert_build_info{instance="a"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: CulvertDown, eval_time: 11m}
      - alertname: CulvertDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a does not answer; its pods may have no network"}

  - name: a certificate that is not renewed, but not one that is, or one that is merely brief
    interval: 1m
    input_series:
      - {series: 'culvert_certificate_expiry_timestamp_seconds{instance="a", identity="old"}', values: 1944600x30}
      - {series: 'culvert_certificate_lifetime_seconds{instance="a", identity="old"}', values: 7776000x30}
      - {series: 'culvert_certificate_expiry_timestamp_seconds{instance="a", identity="renewed"}', values: 22200x11 90000x18}
      - {series: 'culvert_certificate_lifetime_seconds{instance="a", identity="renewed"}', values: 86400x30}
      - {series: 'culvert_certificate_expiry_timestamp_seconds{instance="a", identity="brief"}', values: 3600x30}
      - {series: 'culvert_certificate_lifetime_seconds{instance="a", identity="brief"}', values: 3600x30}
    alert_rule_test:
      - {alertname: CulvertCertificateExpiring, eval_time: 14m}
      - alertname: CulvertCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, identity: old}
            exp_annotations: {summary: "The certificate of old is in its last quarter, or has expired"}

  - name: a certificate that has expired
    interval: 1m
    input_series:
      - {series: 'culvert_certificate_expiry_timestamp_seconds{instance="a", identity="old"}', values: 600x60}
      - {series: 'culvert_certificate_lifetime_seconds{instance="a", identity="old"}', values: 3600x60}
    alert_rule_test:
      - {alertname: CulvertCertificateExpiring, eval_time: 4m}
      - alertname: CulvertCertificateExpiring
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, identity: old}
            exp_annotations: {summary: "The certificate of old is in its last quarter, or has expired"}

  - name: a root in the last of its ten years, but not an intermediate that lives for a day
    interval: 1m
    input_series:
      - {series: 'culvert_ca_expiry_timestamp_seconds{instance="a", kind="root", name="O=mesh"}', values: 31536600x30}
      - {series: 'culvert_ca_lifetime_seconds{instance="a", kind="root", name="O=mesh"}', values: 315360000x30}
      - {series: 'culvert_ca_expiry_timestamp_seconds{instance="a", kind="intermediate", name="O=day"}', values: 43200x30}
      - {series: 'culvert_ca_lifetime_seconds{instance="a", kind="intermediate", name="O=day"}', values: 86400x30}
    alert_rule_test:
      - {alertname: CulvertCaExpiring, eval_time: 14m}
      - alertname: CulvertCaExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: root, name: O=mesh}
            exp_annotations: {summary: "The root O=mesh is in its last tenth, or has expired"}

  - name: requests that keep failing, but not a single failure
    interval: 1m
    input_series:
      - {series: 'culvert_certificate_failures_total{instance="a"}', values: 0+1x30}
      - {series: 'culvert_certificate_failures_total{instance="b"}', values: 0x2 1x27}
    alert_rule_test:
      - {alertname: CulvertCertificateRequestsFailing, eval_time: 6m}
      - alertname: CulvertCertificateRequestsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps failing to get a certificate"}

  - name: a long outage of istiod, but not a reconnection
    interval: 1m
    input_series:
      - {series: 'culvert_config_age_seconds{instance="a"}', values: 0+60x10}
      - {series: 'culvert_config_age_seconds{instance="b"}', values: 0x5 20 0x4}
    alert_rule_test:
      - {alertname: CulvertConfigurationStale, eval_time: 4m}
      - alertname: CulvertConfigurationStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has been without istiod for over 5 minutes"}

  - name: a rejected xDS resource
    interval: 1m
    input_series:
      - {series: 'culvert_xds_rejected_resources_total{instance="a"}', values: 0x5 1x30}
    alert_rule_test:
      - {alertname: CulvertConfigurationRejected, eval_time: 30m}
      - alertname: CulvertConfigurationRejected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refused some of its configuration"}

  - name: a bad edit of the local file
    interval: 1m
    input_series:
      - {series: 'culvert_local_config_valid{instance="a"}', values: 1x5 0x5}
    alert_rule_test:
      - {alertname: CulvertConfigurationRejected, eval_time: 4m}
      - alertname: CulvertConfigurationRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refused some of its configuration"}

  - name: revocation lists that stay unreadable
    interval: 1m
    input_series:
      - {series: 'culvert_crl_valid{instance="a"}', values: 1x4 0x20}
    alert_rule_test:
      - {alertname: CulvertRevocationsStale, eval_time: 10m}
      - alertname: CulvertRevocationsStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot read its revocation lists"}

  - name: rules that stay lost, but not rules that come back
    interval: 1m
    input_series:
      - {series: 'culvert_redirection_in_place{instance="a"}', values: 1x4 0x10}
      - {series: 'culvert_redirection_in_place{instance="b"}', values: 1x6 0 1x7}
      - {series: 'culvert_redirection_in_place{instance="never"}', values: 0x14}
    alert_rule_test:
      - {alertname: CulvertRedirectionLost, eval_time: 6m}
      - alertname: CulvertRedirectionLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has lost its redirection rules and cannot put them back"}

  - name: a policy that stays missing
    interval: 1m
    input_series:
      - {series: 'culvert_missing_policies{instance="a", policy="shop/deny"}', values: 1x10}
    alert_rule_test:
      - {alertname: CulvertPolicyMissing, eval_time: 1m}
      - alertname: CulvertPolicyMissing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, policy: shop/deny}
            exp_annotations: {summary: "Policy shop/deny has not arrived; what it could deny is refused"}

  - name: pods pending at culvert, but not at ztunnel
    interval: 1m
    input_series:
      - {series: 'workload_manager_pending_proxy_count{instance="a"}', values: 1x10}
      - {series: 'workload_manager_pending_proxy_count{instance="ztunnel"}', values: 1x10}
      - {series: 'culvert_build_info{instance="a"}', values: 1x10}
    alert_rule_test:
      - {alertname: CulvertPodsPending, eval_time: 4m}
      - alertname: CulvertPodsPending
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot listen in some of its pods"}

  - name: failing connections, but not denied ones
    interval: 1m
    input_series:
      - {series: 'istio_tcp_connections_opened_total{instance="a"}', values: 0+100x20}
      - {series: 'istio_tcp_connections_failed_total{instance="a", response_flags="CONNECT"}', values: 0+10x20}
      - {series: 'culvert_build_info{instance="a"}', values: 1x20}
      - {series: 'istio_tcp_connections_opened_total{instance="b"}', values: 0+100x20}
      - {series: 'istio_tcp_connections_failed_total{instance="b", response_flags="DENY"}', values: 0+50x20}
      - {series: 'culvert_build_info{instance="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: CulvertConnectionsFailing, eval_time: 8m}
      - alertname: CulvertConnectionsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Over 5% of the connections through a fail"}

  - name: one saturated worker of two
    interval: 1m
    input_series:
      - {series: 'culvert_worker_cpu_seconds_total{instance="a", worker="0"}', values: 0+58x20}
      - {series: 'culvert_worker_cpu_seconds_total{instance="a", worker="1"}', values: 0+30x20}
    alert_rule_test:
      - {alertname: CulvertWorkerSaturated, eval_time: 10m}
      - alertname: CulvertWorkerSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, worker: "0"}
            exp_annotations: {summary: "Worker 0 of a is over 90% busy"}

  - name: descriptors running out
    interval: 1m
    input_series:
      - {series: 'process_open_fds{instance="a"}', values: 700x9 900x10}
      - {series: 'process_max_fds{instance="a"}', values: 1000x20}
      - {series: 'culvert_build_info{instance="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: CulvertDescriptorsLow, eval_time: 9m}
      - alertname: CulvertDescriptorsLow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has used over 80% of its file descriptors"}

  - name: dropped log lines
    interval: 1m
    input_series:
      - {series: 'culvert_log_lines_dropped_total{instance="a"}', values: 0x5 40x5}
    alert_rule_test:
      - {alertname: CulvertLogLinesDropped, eval_time: 5m}
      - alertname: CulvertLogLinesDropped
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: "The log of a has gaps: its reader is too slow"}
