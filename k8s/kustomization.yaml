# So that `kubectl apply -k k8s/` works. Build your own overlay on base/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
