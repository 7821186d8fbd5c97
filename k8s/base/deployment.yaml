apiVersion: apps/v1
kind: Deployment
metadata:
  name: athena-analytics
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
      app.kubernetes.io/component: service
  template:
    metadata:
      labels:
        app.kubernetes.io/name: athena-analytics
        app.kubernetes.io/component: service
    spec:
      automountServiceAccountToken: false
      # They would be named ATHENA_ANALYTICS_*, like the settings.
      enableServiceLinks: false
      # Five seconds for open requests, up to 12 for the run to stop, and time to record that.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: service
          image: athena-analytics
          args: [serve, --host, 0.0.0.0, --port, "8080"]
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            - configMapRef:
                name: athena-analytics
            - secretRef:
                name: athena-analytics
          # Each run is a child process of this container. It takes its thread count from the CPU
          # limit and its memory budget from the memory limit.
          resources:
            requests:
              cpu: 250m
              ephemeral-storage: 6Gi
              memory: 2Gi
            limits:
              cpu: "2"
              memory: 2Gi
          startupProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /ready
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
      volumes:
        - name: tmp
          emptyDir:
            # For 10 million edges in one scope: see "Sizing" in docs/operations.md.
            sizeLimit: 6Gi
