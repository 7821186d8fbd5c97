# For `promtool test rules`, beside a rules.yaml that holds the PrometheusRule's `spec`.
rule_files: [rules.yaml]
evaluation_interval: 5m
tests:
  - name: a good night every 24 hours raises nothing
    interval: 5m
    input_series:
      - series: memos_analytics_last_success_timestamp_seconds{job="a"}
        values: 1+0x287 86400+0x288
      - {series: 'memos_analytics_last_run_outcome{job="a",outcome="failed"}', values: 0+0x576}
      - {series: 'memos_analytics_last_run_outcome{job="a",outcome="done"}', values: 1+0x576}
      - {series: 'memos_analytics_fallback{job="a"}', values: 0+0x576}
      - {series: 'memos_analytics_largest_share{job="a"}', values: 0.2+0x576}
      - {series: 'memos_analytics_vertices{job="a"}', values: 5000+0x576}
      - {series: 'memos_analytics_store_up{job="a"}', values: 1+0x576}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[48h])", eval_time: 48h, exp_samples: []}

  - name: a missed night fires after 26 hours, once for two replicas, until the next success
    interval: 5m
    input_series:
      - series: memos_analytics_last_success_timestamp_seconds{job="a",pod="1"}
        values: 1+0x359 108000+0x12
      - series: memos_analytics_last_success_timestamp_seconds{job="a",pod="2"}
        values: 1+0x359 108000+0x12
    alert_rule_test:
      - {alertname: AthenaAnalyticsNoRecentSuccess, eval_time: 25h55m}
      - alertname: AthenaAnalyticsNoRecentSuccess
        eval_time: 26h5m
        exp_alerts:
          - exp_labels: &labels {job: a, severity: warning}
            exp_annotations: {summary: No analytics run has succeeded in 26 hours.}
      - {alertname: AthenaAnalyticsNoRecentSuccess, eval_time: 30h5m}

  - name: a new installation gets 26 hours, which a restart does not begin again
    interval: 5m
    input_series:
      - series: memos_analytics_last_success_timestamp_seconds{job="a",pod="1"}
        values: 0+0x100 stale
      - series: memos_analytics_last_success_timestamp_seconds{job="a",pod="2"}
        values: _x104 0+0x230
    alert_rule_test:
      - {alertname: AthenaAnalyticsNeverSucceeded, eval_time: 25h55m}
      - {alertname: AthenaAnalyticsNoRecentSuccess, eval_time: 26h5m}
      - alertname: AthenaAnalyticsNeverSucceeded
        eval_time: 26h5m
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: No analytics run has succeeded since the service was installed.

  - name: a failure fires from the first scrape, with no success before it, until one follows
    interval: 5m
    input_series:
      - {series: 'memos_analytics_last_success_timestamp_seconds{job="a"}', values: 0 0 600}
      - {series: 'memos_analytics_last_run_outcome{job="a",outcome="failed"}', values: 1 1 0}
    alert_rule_test:
      - alertname: AthenaAnalyticsRunFailed
        eval_time: 0m
        exp_alerts:
          - exp_labels: *labels
            exp_annotations: {summary: The last analytics run failed; its record names the cause.}
      - {alertname: AthenaAnalyticsRunFailed, eval_time: 10m}

  - name: a fallback fires
    interval: 5m
    input_series:
      - {series: 'memos_analytics_fallback{job="a"}', values: 0 1}
    alert_rule_test:
      - alertname: AthenaAnalyticsFallback
        eval_time: 5m
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: The last result came from a fallback back end, so communities may be stale.

  - name: a collapsed result fires, but not on a graph that may well be one community
    interval: 5m
    input_series:
      - {series: 'memos_analytics_largest_share{job="a"}', values: 0.9 0.9}
      - {series: 'memos_analytics_vertices{job="a"}', values: 99 100}
    alert_rule_test:
      - {alertname: AthenaAnalyticsCollapsed, eval_time: 0m}
      - alertname: AthenaAnalyticsCollapsed
        eval_time: 5m
        exp_alerts:
          - exp_labels: *labels
            exp_annotations: {summary: One community holds 90% of the vertices.}

  - name: half an hour without the store fires, and so does half an hour without the service
    interval: 5m
    input_series:
      - {series: 'memos_analytics_store_up{job="a"}', values: 0+0x7 1 stale}
    alert_rule_test:
      - {alertname: AthenaAnalyticsUnobserved, eval_time: 25m}
      - alertname: AthenaAnalyticsUnobserved
        eval_time: 35m
        exp_alerts:
          - exp_labels: *labels
            exp_annotations: &unobserved
              summary: The analytics service is down, is not scraped, or cannot read its store.
      - {alertname: AthenaAnalyticsUnobserved, eval_time: 70m}
      - alertname: AthenaAnalyticsUnobserved
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: *unobserved

  - name: a failed scope fires until it succeeds
    interval: 5m
    input_series:
      - {series: 'memos_analytics_failed_scopes{job="a"}', values: 0 2 0}
    alert_rule_test:
      - {alertname: AthenaAnalyticsScopesFailed, eval_time: 0m}
      - alertname: AthenaAnalyticsScopesFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: *labels
            exp_annotations: {summary: "Scopes that failed and keep their last result: 2."}
      - {alertname: AthenaAnalyticsScopesFailed, eval_time: 10m}

  - name: losing over a tenth of the scopes fires, and one erased user of a few does not
    interval: 5m
    input_series:
      - {series: 'memos_analytics_scopes{job="a"}', values: 1000 950 800}
      - {series: 'memos_analytics_scopes{job="b"}', values: 3 2 2}
    alert_rule_test:
      - {alertname: AthenaAnalyticsScopesFalling, eval_time: 5m}
      - alertname: AthenaAnalyticsScopesFalling
        eval_time: 10m
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: The number of scopes fell by over a tenth within two days, to 800.
