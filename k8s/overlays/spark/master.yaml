apiVersion: v1
kind: Service
metadata:
  name: athena-analytics-spark
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  selector:
    app.kubernetes.io/name: athena-analytics
    app.kubernetes.io/component: spark-master
  ports:
    - name: spark
      port: 7077
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: athena-analytics-spark-master
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
      app.kubernetes.io/component: spark-master
  template:
    metadata:
      labels:
        app.kubernetes.io/name: athena-analytics
        app.kubernetes.io/component: spark-master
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
        - name: master
          image: athena-analytics
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          env:
            - name: SPARK_LOCAL_HOSTNAME
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: SPARK_MASTER_OPTS
              value: -Dspark.master.rest.enabled=false
          command: [spark-class, org.apache.spark.deploy.master.Master]
          args: [--port, "7077"]
          readinessProbe:
            tcpSocket:
              port: 7077
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
            limits:
              cpu: "1"
              memory: 1536Mi
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
