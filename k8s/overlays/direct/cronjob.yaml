apiVersion: batch/v1
kind: CronJob
metadata:
  name: athena-analytics
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: job
              args: [run, --json]
              env: null
              envFrom:
                - configMapRef:
                    name: athena-analytics
                - secretRef:
                    name: athena-analytics
              resources:
                requests:
                  cpu: "1"
                  ephemeral-storage: 6Gi
                  memory: 2Gi
                limits:
                  cpu: "2"
                  memory: 2Gi
              volumeMounts:
                - name: tmp
                  mountPath: /tmp
          volumes:
            - name: tmp
              emptyDir:
                # For 10 million edges in one scope: see "Sizing" in docs/operations.md.
                sizeLimit: 6Gi
