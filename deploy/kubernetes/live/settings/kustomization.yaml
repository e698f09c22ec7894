# Lets the CronJob or the Deployment read the cluster that it runs in.
# The image and Consul's address are set in ../../settings/kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

# The role's binding must name the namespace of the service account.
namespace: auditor

resources:
  - role.yaml

configMapGenerator:
  - name: auditor-config
    behavior: replace
    files:
      - auditor.yaml

patches:
  - target: {kind: CronJob}
    patch: |
      - {op: add, path: /spec/jobTemplate/spec/template/spec/serviceAccountName, value: auditor}
      - {op: replace, path: /spec/jobTemplate/spec/template/spec/automountServiceAccountToken, value: true}
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/serviceAccountName, value: auditor}
      - {op: replace, path: /spec/template/spec/automountServiceAccountToken, value: true}
