# One datacenter.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../cronjob # or ../../serve
nameSuffix: -dc1
labels:
  - pairs: {app.kubernetes.io/instance: dc1}
    includeSelectors: true
configMapGenerator:
  - name: auditor-env
    behavior: merge
    literals:
      - AUDITOR_DATACENTER=dc1
