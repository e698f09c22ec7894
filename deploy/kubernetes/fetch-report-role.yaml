# The rights that fetch-report.sh needs, in the auditor's namespace.
# Whoever may create pods there can also read the auditor's Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: auditor-report-reader
rules:
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
