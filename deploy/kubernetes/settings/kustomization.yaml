# What the CronJob and the Deployment share. This is the folder to edit.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - name: auditor
    newName: registry.example.com/auditor # where you pushed the image
    newTag: latest

configMapGenerator:
  - name: auditor-env
    literals:
      - CONSUL_HTTP_ADDR=http://consul-server.consul.svc:8500
  - name: auditor-config
    files:
      - auditor.yaml
  - name: auditor-specs
    files: # one line for each spec file, of any kind
      - specs/services.yaml

resources:
  - volume.yaml
