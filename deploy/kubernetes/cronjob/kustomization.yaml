apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cronjob.yaml
components:
  - ../settings
labels:
  - pairs:
      app.kubernetes.io/name: auditor
      app.kubernetes.io/component: scan
    includeSelectors: false
    includeTemplates: true
