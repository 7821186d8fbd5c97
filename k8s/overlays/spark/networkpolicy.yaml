# Whoever reaches Spark can run code on it, so its pods hear only from one another.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: athena-analytics-spark
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  podSelector:
    matchLabels:
      athena-analytics/spark: "true"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              athena-analytics/spark: "true"
