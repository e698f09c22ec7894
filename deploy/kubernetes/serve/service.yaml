apiVersion: v1
kind: Service
metadata:
  name: auditor
  annotations:
    consul.hashicorp.com/service-sync: "false"
spec:
  ports:
    - {name: http, port: 8080, targetPort: http}
