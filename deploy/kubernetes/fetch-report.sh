#!/bin/sh
# Prints the last HTML report of an auditor CronJob:
#
#   fetch-report.sh NAMESPACE [CRONJOB] > report.html
#
# It starts a copy of the CronJob's pod and reads the report with kubectl exec. A pod's log would be cut
# at 10 MiB and copied to the cluster's log store, and kubectl run --attach can miss the start.
# fetch-report-role.yaml has the rights that it needs.
set -eu

namespace=${1:?usage: fetch-report.sh NAMESPACE [CRONJOB] > report.html}
cronjob=${2:-auditor}

kube() { kubectl --namespace "$namespace" "$@"; }
template() { kube get cronjob "$cronjob" -o "jsonpath={.spec.jobTemplate.spec.template.$1}"; }

metadata=$(template metadata)
spec=$(template spec)
claim=$(template 'spec.volumes[?(@.name=="state")].persistentVolumeClaim.claimName')

# While a scan has a ReadWriteOnce volume, only its node can mount it.
node=$(kube get pods --field-selector 'status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=' -o go-template='
  {{- range $pod := .items}}{{range .spec.volumes}}{{with .persistentVolumeClaim}}
    {{- if eq .claimName "'"$claim"'"}}{{println $pod.spec.nodeName}}{{end}}
  {{- end}}{{end}}{{end}}' | head -n 1)

# The image has no sleep, so the pod waits for a spec on a standard input that nothing writes to.
changes='{
  "metadata": {"generateName": "'$cronjob'-report-", "labels": {"app.kubernetes.io/component": "report"}},
  "spec": {
    "nodeName": "'$node'", "activeDeadlineSeconds": 300, "terminationGracePeriodSeconds": 1,
    "containers": [{"name": "auditor", "args": ["validate", "--spec=-"], "stdin": true}]
  }
}'
report=$(mktemp)
pod=
trap 'rm -f "$report"; [ -z "$pod" ] || kube delete "$pod" --wait=false >/dev/null' EXIT
trap 'exit 1' HUP INT PIPE TERM
pod=$(printf '{"apiVersion": "v1", "kind": "Pod", "metadata": %s, "spec": %s}' "$metadata" "$spec" |
  kube patch --local -f - -p "$changes" -o json | kube create -f - -o name)

kube wait "$pod" --for condition=Ready --timeout 4m >/dev/null
kube exec "$pod" -c auditor -- /auditor report /var/lib/auditor/report.html >"$report"
if ! tail -c 16 "$report" | grep -q '</html>'; then
  echo "fetch-report.sh: the report arrived cut short; try again" >&2
  exit 1
fi
cat "$report"
