# A scan every 15 minutes, with the cluster itself for specs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../cronjob
components:
  - ../settings
