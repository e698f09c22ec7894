apiVersion: apps/v1
kind: Deployment
metadata:
  name: auditor
spec:
  # The state file has one writer.
  replicas: 1
  strategy: {type: Recreate}
  template:
    metadata:
      annotations:
        consul.hashicorp.com/connect-inject: "false"
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      # The Service would set AUDITOR_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: auditor
          image: auditor
          command: [/auditor]
          args: [serve, --config=/etc/auditor/config/auditor.yaml, "--listen=:8080", --log-format=json]
          envFrom:
            - configMapRef: {name: auditor-env}
          env:
            - {name: AUDITOR_HTTP_TOKEN_FILE, value: /etc/auditor/secrets/http-token}
          ports:
            - {name: http, containerPort: 8080}
          # A large state file takes a while to check. Neither probe fails because Consul has gone away.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: # see docs/performance.md
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The same paths as the CronJob's, so that changing over repeats no alert.
          volumeMounts:
            - {name: state, mountPath: /var/lib/auditor}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/auditor/config, readOnly: true}
            - {name: specs, mountPath: /etc/auditor/specs, readOnly: true}
            - {name: secrets, mountPath: /etc/auditor/secrets, readOnly: true}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: auditor}}
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: auditor-config}}
        - {name: specs, configMap: {name: auditor-specs}}
        - {name: secrets, secret: {secretName: auditor, optional: true, defaultMode: 0440}}
