# The base, watched by the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - servicemonitor.yaml
  - alerts.yaml
  - networkpolicy.yaml
configMapGenerator:
  - name: athena-analytics-dashboard
    files:
      - athena-analytics.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
