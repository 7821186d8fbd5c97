apiVersion: apps/v1
kind: Deployment
metadata:
  name: athena-analytics-spark-worker
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  replicas: 4
  selector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
      app.kubernetes.io/component: spark-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: athena-analytics
        app.kubernetes.io/component: spark-worker
        athena-analytics/spark: "true"
    spec:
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
        - name: worker
          image: athena-analytics
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          envFrom:
            - secretRef:
                name: athena-analytics-staging
          env:
            - name: SPARK_LOCAL_HOSTNAME
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # Come back through the Service when the master has moved, and remove old runs' logs.
            - name: SPARK_WORKER_OPTS
              value: -Dspark.worker.preferConfiguredMasterAddress=true -Dspark.worker.cleanup.enabled=true
          command: [spark-class, org.apache.spark.deploy.worker.Worker]
          args: [--cores, "2", --memory, 1g, --work-dir, /tmp/work, "spark://athena-analytics-spark:7077"]
          # --memory covers the executor's heap alone. Each core also runs a Python process.
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              cpu: "2"
              memory: 4Gi
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        # Spark's shuffle files, and copies of staged files.
        - name: tmp
          emptyDir:
            sizeLimit: 20Gi
