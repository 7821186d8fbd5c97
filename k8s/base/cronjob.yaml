apiVersion: batch/v1
kind: CronJob
metadata:
  name: athena-analytics
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  # A night that could not start by 05:00 is skipped, rather than run in working hours.
  startingDeadlineSeconds: 7200
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 5
  jobTemplate:
    spec:
      # An hour beyond ATHENA_ANALYTICS_DEADLINE, so that the run reports its own end.
      activeDeadlineSeconds: 18000
      # A retry would start a second night, even after someone canceled the first. Only an evicted
      # pod is replaced, and its replacement follows the run that is under way.
      backoffLimit: 0
      podFailurePolicy:
        rules:
          - action: Ignore
            onPodConditions:
              - type: DisruptionTarget
                status: "True"
      template:
        metadata:
          labels:
            app.kubernetes.io/name: athena-analytics
            app.kubernetes.io/component: job
            athena-analytics/client: "true"
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: job
              image: athena-analytics
              args: [trigger, --url, "http://athena-analytics:8080", --wait, --patience, "600"]
              env:
                - name: ATHENA_ANALYTICS_API_KEY
                  valueFrom:
                    secretKeyRef:
                      name: athena-analytics
                      key: ATHENA_ANALYTICS_API_KEY
              resources:
                requests:
                  cpu: 50m
                  memory: 128Mi
                limits:
                  cpu: 500m
                  memory: 256Mi
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
