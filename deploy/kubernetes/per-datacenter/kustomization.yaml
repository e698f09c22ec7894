# One auditor for each datacenter or partition, each with its own volume. Copy a folder to add one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - dc1
  - dc2-retail
