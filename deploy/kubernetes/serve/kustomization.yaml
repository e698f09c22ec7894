apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
components:
  - ../settings
labels:
  - pairs:
      app.kubernetes.io/name: auditor
      app.kubernetes.io/component: serve
    includeSelectors: true
    includeTemplates: true
