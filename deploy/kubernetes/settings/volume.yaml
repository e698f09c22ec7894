apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: auditor
spec:
  # The state file is SQLite: use block storage, not NFS.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 2Gi
