package kubernetes_test

import (
	"fmt"
	"testing"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/kubernetes"
	"consul-auditor/internal/testkit/testenv"
)

func TestWhatTheControllerSaysOfALiveResource(t *testing.T) {
	const (
		synced   = `{"conditions": [{"type": "Synced", "status": "True"}], "lastSyncedTime": "2027-01-01T00:00:01Z"}`
		migrated = `{"conditions": [{"type": "Synced", "status": "False", "reason": "MigrationFailedError",
			"message": "migration failed: no match: consul={\"Meta\": {\"key\": \"planted\"}}, kube={}"}]}`
		resource = `{"kind": "ServiceDefaults", "spec": {"protocol": "http"}, "status": %s, "metadata": {"name": "web", "namespace": "shop",
			"creationTimestamp": "2027-01-01T00:00:00Z", "managedFields": [{"time": "2027-01-02T10:00:00Z", "fieldsV1": {%q: {}}}]}}`
	)
	for name, c := range map[string]struct {
		status, written string
		isUnsynced      bool
		failure         string
	}{
		"edited just now":        {synced, "f:spec", true, ""},
		"labelled just now":      {synced, "f:metadata", false, ""},
		"never synced for a day": {"{}", "f:metadata", true, ""},
		"a failed migration":     {migrated, "f:spec", true, "MigrationFailedError: migration failed: no match"},
	} {
		t.Run(name, func(t *testing.T) {
			text := fmt.Appendf(nil, resource, c.status, c.written)
			live := kubernetes.ReadLive("source", text, spec.KubernetesNamespaces{Mirroring: true})
			testenv.Same(t, live.IsUnsynced(), c.isUnsynced)
			testenv.Same(t, live.Failure, c.failure)
			testenv.Same(t, live.Declares.Entries[0].Namespace, "shop")
			testenv.Same(t, live.Declares.Entries[0].Source.String(), "source")
		})
	}
}
