apiVersion: apps/v1
kind: Deployment
metadata:
  name: athena-analytics-engine
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  # Graphs and jobs are in one process's memory, so there must never be two.
  replicas: 1
  strategy:
    type: Recreate
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
      app.kubernetes.io/component: engine
  template:
    metadata:
      labels:
        app.kubernetes.io/name: athena-analytics
        app.kubernetes.io/component: engine
    spec:
      automountServiceAccountToken: false
      # They would be named ATHENA_ANALYTICS_*, like the settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: engine
          image: athena-analytics
          args: [engine, --data-dir, /data, --host, 0.0.0.0, --port, "6688"]
          ports:
            - name: http
              containerPort: 6688
          env:
            - name: ATHENA_ANALYTICS_ENGINE_LOGIN
              value: arangodb
            # Some way below the container's limit, since a load's size is only estimated.
            - name: ATHENA_ANALYTICS_MEMORY_LIMIT
              value: 3500Mi
          envFrom:
            - configMapRef:
                name: athena-analytics
            - secretRef:
                name: athena-analytics
          resources:
            requests:
              cpu: 250m
              memory: 4Gi
            limits:
              cpu: "2"
              memory: 4Gi
          startupProbe:
            httpGet:
              path: /healthcheck
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: /healthcheck
              port: http
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /healthcheck
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            - name: data
              mountPath: /data
      volumes:
        # The files of Vermeer's clients. Use a claim here to keep them.
        - name: data
          emptyDir:
            sizeLimit: 1Gi
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
