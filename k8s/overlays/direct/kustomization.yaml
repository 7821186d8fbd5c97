# The job runs in the CronJob's own pod. There is no service, and so no API and no metrics.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: cronjob.yaml
  - target:
      kind: Deployment|Service|NetworkPolicy
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata:
        name: athena-analytics
