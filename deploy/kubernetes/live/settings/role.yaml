# The least that --kubernetes needs. It can read no Secret and no ConfigMap, and can write nothing.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: auditor
  namespace: auditor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: consul-catalog-auditor
rules:
  # Services and nodes tell this cluster's instances from another's.
  - apiGroups: [""]
    resources: [pods, services, nodes]
    verbs: [list, watch]
  # These say how many pods are wanted.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [consul.hashicorp.com]
    resources:
      - controlplanerequestlimits
      - exportedservices
      - ingressgateways
      - jwtproviders
      - meshes
      - proxydefaults
      - ratelimits
      - registrations
      - samenessgroups
      - servicedefaults
      - serviceintentions
      - serviceresolvers
      - servicerouters
      - servicesplitters
      - terminatinggateways
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: consul-catalog-auditor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: consul-catalog-auditor}
subjects:
  - {kind: ServiceAccount, name: auditor, namespace: auditor}
