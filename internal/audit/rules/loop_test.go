package rules_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func withVirtualAddress(i catalog.Instance) catalog.Instance {
	i.Native, i.VirtualAddress = true, true
	return i
}

func TestLoopsAndWhatTheMetricsSayOfThem(t *testing.T) {
	const s = time.Second
	looping := withVirtualAddress(simNomadTask("a1", "web", 1))
	for name, tc := range map[string]struct {
		isPredicted, isBusy bool
		length              time.Duration
		registrations       int
		want                []string
		notChecked          string
	}{
		"a quiet agent":                 {true, false, 120 * s, 0, []string{"info reregistration-loop"}, ""},
		"a quiet node":                  {true, false, 120 * s, 1, []string{"warning reregistration-loop"}, ""},
		"a busy node":                   {true, true, 120 * s, 2, []string{"warning reregistration-loop"}, ""},
		"a busy node with no loop":      {true, true, 120 * s, 1, []string{"info reregistration-loop"}, ""},
		"another writer besides":        {true, false, 120 * s, 50, []string{"warning reregistration-loop", "warning silent-rewrites"}, ""},
		"a busy node and no prediction": {false, true, 120 * s, 2, nil, "changes too often"},
		"a watch that saw two rounds":   {false, false, 60 * s, 1, nil, "a longer watch"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newSimCluster()
			c.agent("a1", catalog.Passing)
			if tc.isPredicted {
				c.put(looping)
			}
			c.watch()
			sampleAgent(c, tc.length, 30*s, tc.registrations, func(n int) {
				if tc.isBusy {
					c.put(simInstance("a1", "busy", "busy", fmt.Sprint("v", n)))
				}
			})
			report := c.audit()
			var got []string
			for _, f := range slices.Concat(ofRule(report, "reregistration-loop"), ofRule(report, "silent-rewrites")) {
				got = append(got, fmt.Sprint(f.Severity, " ", f.Rule))
			}
			testenv.Same(t, got, tc.want)
			why := audittest.WhyUnchecked(report, "silent-rewrites on a1")
			testenv.Same(t, why == "", tc.notChecked == "")
			testenv.Contains(t, why, tc.notChecked)
		})
	}
}

func TestTrafficThatMayArriveAnotherWayIsNotChecked(t *testing.T) {
	web := simInstance("a1", "web", "web")
	sidecar := simSidecar(web)
	sidecar.Proxy.Upstreams = []catalog.Upstream{{Name: "db"}}
	db, newer := simInstance("a1", "db", "db"), simInstance("a1", "db", "db")
	newer.Kind = "inference-gateway"
	for name, tc := range map[string]struct {
		db      catalog.Instance
		entry   string
		dangles bool
	}{
		"no way":           {db, catalogtest.EntryDoc("sameness-group", "all", `"Members": [{"Peer": "east"}]`), true},
		"a sameness group": {db, catalogtest.EntryDoc("sameness-group", "all", `"DefaultForFailover": true`), false},
		"a Lambda":         {db, catalogtest.EntryDoc("service-defaults", "db", `"EnvoyExtensions": [{"Name": "builtin/aws/lambda"}]`), false},
		"a newer kind":     {newer, catalogtest.EntryDoc("service-defaults", "db", `"Protocol": "tcp"`), false},
	} {
		t.Run(name, func(t *testing.T) {
			report := audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, []catalog.Instance{web, sidecar, tc.db}, tc.entry)})
			testenv.Same(t, len(ofRule(report, "dangling-reference")) > 0, tc.dangles)
			testenv.Same(t, audittest.WhyUnchecked(report, "the references to") == "", tc.dangles)
		})
	}
}
