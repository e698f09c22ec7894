# The default: a scan every 15 minutes. Edit the files in settings/ first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cronjob
