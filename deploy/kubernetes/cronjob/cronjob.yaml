apiVersion: batch/v1
kind: CronJob
metadata:
  name: auditor
spec:
  schedule: "*/15 * * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  jobTemplate:
    spec:
      # A run that hangs must not hold up the next.
      activeDeadlineSeconds: 840
      backoffLimit: 1
      podFailurePolicy:
        rules:
          - action: Ignore # an evicted pod is not a broken audit
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template:
        metadata:
          annotations:
            # A sidecar would register each run in the catalog, and keep the Job from ending.
            consul.hashicorp.com/connect-inject: "false"
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          # A Service named auditor would set AUDITOR_* variables.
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
              # With --fail-on=never drift exits with 0. A broken audit still exits with 2.
              # A run that is started by hand and a scheduled one wait for each other.
              args: [scan, --config=/etc/auditor/config/auditor.yaml, --watch=2m, --fail-on=never, --lock-timeout=7m]
              envFrom:
                - configMapRef: {name: auditor-env}
              terminationMessagePolicy: FallbackToLogsOnError
              resources: # see docs/performance.md
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 384Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              # An audit is known by its config and spec paths. Move them, and open findings are announced again.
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
            # A file that the config names and the Secret lacks fails the run.
            - {name: secrets, secret: {secretName: auditor, optional: true, defaultMode: 0440}}
