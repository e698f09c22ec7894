package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// kubeletless wraps the real kubectl. It records the pod that is waited for and marks it ready, and
// runs what is given to exec in the jail, passing on at most $MOST bytes. The rest is done as the user reader.
const kubeletless = `#!/bin/sh
set -e
case $3 in
wait)
  "$KUBECTL" "$1" "$2" get "$4" -o json >"$RECORD"
  "$KUBECTL" "$1" "$2" patch "$4" --subresource status -p '{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}' >/dev/null ;;
exec)
  "$KUBECTL" --as reader "$1" "$2" get "$4" >/dev/null # kubectl exec starts with this.
  "$KUBECTL" --as reader "$1" "$2" auth can-i create pods --subresource exec >/dev/null
  while [ "$1" != -- ]; do shift; done
  shift
  chroot --userspec "$OWNER" "$JAIL" "$@" | head -c "$MOST"
  exit ;;
esac
exec "$KUBECTL" --as reader "$@"
`

func testFetchReport(t *testing.T, n node, template json.RawMessage) {
	c, bin := n.cluster, t.TempDir()
	record := filepath.Join(bin, "pod.json")
	write(t, filepath.Join(bin, "kubectl"), kubeletless, 0o755)
	run(t, c.kubectl("apply", "-f", "kubernetes/fetch-report-role.yaml"))
	run(t, c.kubectl("create", "rolebinding", "reader", "--role", "auditor-report-reader", "--user", "reader"))
	fetch := func(most int) *exec.Cmd {
		cmd := exec.Command("kubernetes/fetch-report.sh", c.namespace)
		cmd.Env = append(c.Env(), "PATH="+bin+":"+os.Getenv("PATH"), "KUBECTL="+c.Kubectl().Path, "RECORD="+record,
			"JAIL="+n.root, fmt.Sprintf("OWNER=%d:%d", n.uid, n.gid), fmt.Sprint("MOST=", most))
		return cmd
	}
	wantWhole := func(onNode string) (reader pod) {
		t.Helper()
		want := read(t, n.path(reportPath))
		if got := run(t, fetch(1<<30)); got != want {
			t.Errorf("fetched %d bytes that are not the report's %d", len(got), len(want))
		}
		if decode(t, read(t, record), &reader); reader.Spec.NodeName != onNode {
			t.Errorf("the pod is pinned to node %q, want %q", reader.Spec.NodeName, onNode)
		}
		return reader
	}

	run(t, c.createPod(t, template, "finished", `{"nodeName": "then"}`))
	run(t, c.kubectl("patch", "pod/finished", "--subresource", "status", "-p", `{"status": {"phase": "Succeeded"}}`))
	report := read(t, n.path(reportPath))
	wantText(t, report, "field-drift")
	reader := wantWhole("")
	if left := run(t, c.kubectl("get", "pods", "-o", "name")); left != "pod/finished\n" {
		t.Errorf("pods left behind:\n%s", left)
	}

	idle := n.prepare(t, reader)
	if reader.Spec.Containers[0].Stdin {
		_, err := idle.StdinPipe()
		check(t, err)
	}
	select {
	case <-background(t, idle):
		t.Error("the pod ended before anything could be run in it")
	case <-time.After(time.Second):
	}

	// A report past the size of a pod's log, while a scan has the volume.
	run(t, c.createPod(t, template, "scanning", `{"nodeName": "now"}`))
	write(t, n.path(reportPath), strings.Repeat(report, 1+(12<<20)/len(report)), 0o600)
	wantWhole("now")

	part, why := exits(t, 1, fetch(1000))
	if wantText(t, why, "cut short"); part != "" {
		t.Errorf("printed %d bytes of a report that was cut short", len(part))
	}
}
