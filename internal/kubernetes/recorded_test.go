package kubernetes_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"

	"github.com/hashicorp/consul/api"
)

// The files in testdata hold what consul-k8s 1.0.9 (old) and 1.8.7 (new) wrote to Consul 1.14.11, with the cluster's objects
// at that moment. They are trimmed to the fields that are read. Each line is one of these.
type recordedLine struct {
	Kind                      string
	Object                    json.RawMessage
	Deleting, EditedSinceSync bool
	Entry                     json.RawMessage
	Registration              *api.CatalogRegistration
}

type recordedObject struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Metadata   struct {
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace,omitempty"`
		UID         string            `json:"uid,omitempty"`
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`
		Finalizers  []string          `json:"finalizers,omitempty"`
	} `json:"metadata"`
	Spec   json.RawMessage `json:"spec,omitempty"`
	Status json.RawMessage `json:"status,omitempty"`
}

func recording(t *testing.T, name string) (lines []recordedLine) {
	text, err := os.ReadFile("testdata/" + name + ".jsonl")
	testenv.Must(t, err)
	for line := range bytes.Lines(text) {
		var l recordedLine
		testenv.Must(t, json.Unmarshal(line, &l))
		lines = append(lines, l)
	}
	return lines
}

// catchUp does what catalog sync did at its next write, for a Service that was only seconds old at a recording.
func (e *estate) catchUp(t *testing.T, later, service string) {
	e.input.Watching = true
	report := e.audit(t)
	testenv.Same(t, len(report.Findings), len(deniedIngress))
	testenv.Same(t, len(report.Pending), 1)
	for _, l := range recording(t, later) {
		if l.Registration != nil && l.Registration.Service.Service == service {
			e.register(t, l.Registration)
		}
	}
}

func (e *estate) replay(t *testing.T, name string) {
	e.Define(t, slices.Collect(maps.Keys(kubetest.Plurals))...)
	e.AddNamespace(t, "consul")
	e.AddNamespace(t, "ops")
	var err error
	newUIDs := map[string]string{}
	var entries []json.RawMessage
	for _, l := range recording(t, name) {
		switch {
		case l.Entry != nil:
			entries = append(entries, l.Entry)
		case l.Registration != nil:
			if meta := l.Registration.Service.Meta; newUIDs[meta["pod-uid"]] != "" {
				meta["pod-uid"] = newUIDs[meta["pod-uid"]]
			}
			e.register(t, l.Registration)
		default:
			e.replayObject(t, l, newUIDs)
		}
	}
	// Consul takes an entry only after those that it depends on.
	for range 5 {
		entries = slices.DeleteFunc(entries, func(entry json.RawMessage) bool {
			_, err = e.consul.API.Raw().Write("/v1/config", entry, nil, nil)
			return err == nil
		})
	}
	if len(entries) > 0 {
		t.Fatalf("Consul refuses %s: %v", entries, err)
	}
}

func (e *estate) replayObject(t *testing.T, l recordedLine, newUIDs map[string]string) {
	var o recordedObject
	testenv.Must(t, json.Unmarshal(l.Object, &o))
	meta, status, oldUID := &o.Metadata, o.Status, o.Metadata.UID
	group, plural := "/api/v1", strings.ToLower(l.Kind)+"s"
	if kubetest.Plurals[l.Kind] != "" {
		o.APIVersion, o.Kind = "consul.hashicorp.com/v1alpha1", l.Kind
		group, plural = "/apis/"+o.APIVersion, kubetest.Plurals[l.Kind]
		synced := time.Now().Add(time.Minute)
		if l.EditedSinceSync {
			synced = synced.Add(-time.Hour)
		}
		status = fmt.Appendf(nil, `{"lastSyncedTime": %q, %s`, synced.UTC().Format(time.RFC3339), status[1:])
	}
	if meta.Namespace != "" {
		group += "/namespaces/" + meta.Namespace
	}
	if l.Deleting {
		meta.Finalizers = []string{"example.com/kept"}
	}
	meta.UID, o.Status = "", nil
	body, err := json.Marshal(o)
	testenv.Must(t, err)
	path := group + "/" + plural + "/" + meta.Name
	created, err := e.Send(http.MethodPost, group+"/"+plural, string(body))
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(created, &o))
	if oldUID != "" {
		newUIDs[oldUID] = meta.UID
	}
	if status != nil {
		testenv.Must(t, e.Do(http.MethodPatch, path+"/status", `{"status": `+string(status)+`}`))
	}
	if l.Deleting {
		testenv.Must(t, e.Do(http.MethodDelete, path, ""))
	}
}

// warningsOnceLasted gives each warning and error as "RULE SUBJECT FIELD", with its message and advice.
func (e *estate) warningsOnceLasted(t *testing.T) map[string]string {
	e.audit(t)
	e.input.Now = e.input.Now.Add(10 * time.Minute)
	report := e.input.Advance()
	testenv.Same(t, report.Complete, true)
	found := map[string]string{}
	for _, f := range report.Findings {
		if f.Severity > finding.Info {
			found[strings.TrimSpace(f.Rule+" "+f.Subject()+" "+f.Field)] = f.Message + ". " + f.Advice
		}
	}
	return found
}

func TestWhatConsulK8sReallyWrote(t *testing.T) {
	for name, faults := range recordedFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEstate(t)
			e.replay(t, name)
			if name == "new-modern" {
				e.catchUp(t, "new-job", "edge-shop")
			}
			for _, destination := range []string{"api", "billing", "db"} {
				allowed, _, err := e.consul.API.Connect().IntentionCheck(&api.IntentionCheck{Source: "ingress-gateway", Destination: destination}, nil)
				testenv.Must(t, err)
				testenv.Same(t, allowed, false)
			}
			found, want := e.warningsOnceLasted(t), maps.Clone(deniedIngress)
			for _, some := range faults {
				maps.Copy(want, some)
			}
			for _, subject := range slices.Sorted(maps.Keys(found)) {
				if says, isWanted := want[subject]; !isWanted || !strings.Contains(found[subject], says) {
					t.Errorf("%s: %s", subject, found[subject])
				}
			}
			testenv.Same(t, slices.Sorted(maps.Keys(found)), slices.Sorted(maps.Keys(want)))
		})
	}
}

const (
	restart     = "To have it written again, restart its controller"
	deleteFirst = "Delete the entry (consul config delete), and then restart"
	injector    = "See that the connect injector of consul-k8s runs"
	catalogSync = "See that the catalog sync of consul-k8s runs"
	serviceGone = "that is gone, or is not synced any more"
)

// These give, for each finding, a part of its message or advice.
var (
	editsAndRemovals = map[string]string{
		"config-entry-drift service-defaults/web MaxInboundConnections":    restart,
		"config-entry-missing exported-services/default":                   restart,
		"config-entry-drift service-resolver/old-billing Redirect.Service": deleteFirst,
		"config-entry-drift service-defaults/multi Protocol":               deleteFirst,
		"config-entry-drift service-defaults/api Protocol":                 "uses inconsistent protocols",
		"config-entry-missing service-router/db":                           "does not permit advanced routing",
		"unexpected-config-entry proxy-defaults/global":                    "deleting config entry from consul",
		"dangling-reference api chain":                                     "would refuse", "dangling-reference billing chain": "would refuse", "dangling-reference db chain": "would refuse",
		"missing-service billing pods": injector, "missing-service multi-admin pods": injector, "missing-service mesh-gateway pods": injector,
		"missing-service web-sidecar-proxy pods": injector, "orphan-sidecar api-sidecar-proxy": injector,
	}
	// The estate's own intentions let its ingress gateway reach web, and not what its other listener and web's router lead to.
	deniedIngress = map[string]string{
		"denied-upstream ingress-gateway upstreams.api":     "service-intentions/api denies",
		"denied-upstream ingress-gateway upstreams.billing": "service-intentions/* denies",
		"denied-upstream ingress-gateway upstreams.db":      "service-intentions/* denies",
	}
	finishedJob   = map[string]string{"zombie-instance report pod": "Delete the pod, or set ttlSecondsAfterFinished"}
	registrations = map[string]string{
		"field-drift ledger port": "restart its controller", "missing-service refused": "is reserved", "node-drift node r": "is reserved",
		"endpoint-conflict moved id": "Deregister the old IDs", "instance-count moved count": "Deregister the instances that are left over",
	}
	controllersStopped = map[string]string{
		"config-entry-drift service-defaults/web MaxInboundConnections": injector, "config-entry-missing service-defaults/billing": injector,
		"unexpected-config-entry service-intentions/web": "it still allows traffic",
		"missing-service edge pods":                      injector, "zombie-instance edge pod": injector,
		"zombie-instance web pod": injector, "zombie-instance db pod": injector, "zombie-instance solo pod": injector,
		"zombie-instance terminating-gateway pod": injector, "zombie-instance api pod": "is not ready, and passes in Consul",
		"missing-service fresh-shop sync":   catalogSync,
		"zombie-instance plain-lb-shop pod": serviceGone, "zombie-instance plain-ext-shop pod": serviceGone,
		"zombie-instance manual-shop pod": serviceGone, "zombie-instance exporter-ops pod": serviceGone,
		"zombie-instance plain-shop pod": catalogSync, "zombie-instance plain-np-shop pod": catalogSync, "zombie-instance legacy pod": catalogSync,
		"zombie-instance plain-headless-shop pod": catalogSync, "zombie-instance web-shop pod": catalogSync, "zombie-instance edge-shop pod": catalogSync,
		"zombie-instance db-headless-shop pod": catalogSync, "zombie-instance consul-terminating-gateway-consul pod": catalogSync,
	}
	removedOnlyInTheNewer = map[string]string{
		"missing-service edge pods": injector, "missing-service bare": "restart its controller", "node-drift node bare-node": "restart its controller",
	}
)

var recordedFaults = map[string][]map[string]string{
	"old-healthy": nil, "new-modern": nil, "new-job": {finishedJob}, "old-faults-a": {editsAndRemovals},
	"new-faults-a": {editsAndRemovals, finishedJob, registrations, removedOnlyInTheNewer},
	"new-faults-b": {controllersStopped, finishedJob, registrations},
}
