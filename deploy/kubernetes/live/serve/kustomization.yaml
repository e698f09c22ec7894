# A server that watches all the time, with the cluster itself for specs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../serve
components:
  - ../settings
