# `spec` is also a plain Prometheus rule file. docs/operations.md says what to do for each alert.
# Replicas report the same stored figures, so each rule folds them into one alert.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: athena-analytics
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  groups:
    - name: athena-analytics
      rules:
        # Where no run has ever succeeded the timestamp is 0, and the 26 hours count from when
        # that was first seen. Looking back an hour keeps a restart from resetting the count.
        - alert: AthenaAnalyticsNeverSucceeded
          expr: |
            max by (namespace, job) (
              max_over_time(memos_analytics_last_success_timestamp_seconds[1h])
            ) == 0
          for: 26h
          labels:
            severity: warning
          annotations:
            summary: No analytics run has succeeded since the service was installed.
        - alert: AthenaAnalyticsNoRecentSuccess
          expr: |
            time() - (
              max by (namespace, job) (
                max_over_time(memos_analytics_last_success_timestamp_seconds[1h])
              ) > 0
            ) > 26 * 3600
          labels:
            severity: warning
          annotations:
            summary: No analytics run has succeeded in 26 hours.
        - alert: AthenaAnalyticsRunFailed
          expr: max by (namespace, job) (memos_analytics_last_run_outcome{outcome="failed"}) == 1
          labels:
            severity: warning
          annotations:
            summary: The last analytics run failed; its record names the cause.
        - alert: AthenaAnalyticsScopesFailed
          expr: max by (namespace, job) (memos_analytics_failed_scopes) > 0
          labels:
            severity: warning
          annotations:
            summary: "Scopes that failed and keep their last result: {{ $value }}."
        # On a live database a missing scope counts as erased, so no run fails on a mass deletion.
        - alert: AthenaAnalyticsScopesFalling
          expr: |
            max by (namespace, job) (memos_analytics_scopes)
            < 0.9 * max by (namespace, job) (max_over_time(memos_analytics_scopes[2d])) - 1
          labels:
            severity: warning
          annotations:
            summary: The number of scopes fell by over a tenth within two days, to {{ $value }}.
        - alert: AthenaAnalyticsFallback
          expr: max by (namespace, job) (memos_analytics_fallback) == 1
          labels:
            severity: warning
          annotations:
            summary: The last result came from a fallback back end, so communities may be stale.
        - alert: AthenaAnalyticsCollapsed
          expr: |
            max by (namespace, job) (memos_analytics_largest_share) > 0.6
            and max by (namespace, job) (memos_analytics_vertices) >= 100
          labels:
            severity: warning
          annotations:
            summary: One community holds {{ $value | humanizePercentage }} of the vertices.
        # Without this one, a service that is gone would silence all the others.
        - alert: AthenaAnalyticsUnobserved
          expr: |
            max by (namespace, job) (memos_analytics_store_up) == 0
            or absent(memos_analytics_store_up)
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: The analytics service is down, is not scraped, or cannot read its store.
