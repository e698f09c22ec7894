# One admin partition (Consul Enterprise), read from its own datacenter's servers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../cronjob # or ../../serve
nameSuffix: -dc2-retail
labels:
  - pairs: {app.kubernetes.io/instance: dc2-retail}
    includeSelectors: true
configMapGenerator:
  - name: auditor-env
    behavior: merge
    literals:
      - CONSUL_HTTP_ADDR=https://consul.dc2.example.com:8501
      - AUDITOR_DATACENTER=dc2
      - AUDITOR_PARTITION=retail
  # To give it specs of its own:
  # - name: auditor-specs
  #   behavior: replace
  #   files: [services.yaml]
