apiVersion: batch/v1
kind: CronJob
metadata:
  name: athena-analytics
spec:
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            athena-analytics/spark: "true"
        spec:
          containers:
            - name: job
              env:
                # Executors call the driver back, and a pod's name is not in DNS.
                - name: SPARK_LOCAL_HOSTNAME
                  valueFrom:
                    fieldRef:
                      fieldPath: status.podIP
              # This list replaces the direct overlay's.
              envFrom:
                - configMapRef:
                    name: athena-analytics
                - secretRef:
                    name: athena-analytics
                - secretRef:
                    name: athena-analytics-staging
