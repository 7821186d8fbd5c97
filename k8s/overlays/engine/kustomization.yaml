# The base, and the engine behind one HTTPS address that it shares with ArangoDB.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - deployment.yaml
  - service.yaml
  - networkpolicy.yaml
  - httproute.yaml
images:
  - name: athena-analytics
    newTag: 0.2.0
