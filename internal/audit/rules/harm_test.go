package rules_test

import (
	"fmt"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func TestNoFixTakesAwayWhatCarriesTraffic(t *testing.T) {
	web, db := catalog.Instance{Service: "web", ID: "web"}, catalog.Instance{Service: "db", ID: "db"}
	instances := []catalog.Instance{
		web, simSidecar(web), db, simSidecar(db), {Service: "in", Kind: "ingress-gateway"}, {Service: "out", Kind: "terminating-gateway"},
	}
	intentions := func(sources string) string {
		return catalogtest.EntryDoc("service-intentions", "db", `"Sources": [`+sources+`]`)
	}
	listeners := func(list string) string {
		return catalogtest.EntryDoc("ingress-gateway", "in", `"Listeners": [`+list+`]`)
	}
	linked := func(list string) string {
		return catalogtest.EntryDoc("terminating-gateway", "out", `"Services": [`+list+`]`)
	}
	const allowWeb, allowRetired = `{"Name": "web", "Action": "allow"}`, `{"Name": "retired", "Action": "allow"}`
	const toWeb, toDB = `{"Port": 1, "Services": [{"Name": "web"}]}`, `{"Port": 2, "Services": [{"Name": "db"}]}`
	for name, c := range map[string]struct {
		live, file string
		hasFix     bool
	}{
		"an intention is left out":    {intentions(allowWeb + "," + allowRetired), intentions(allowRetired), false},
		"an intention is denied":      {intentions(allowWeb), intentions(`{"Name": "web", "Action": "deny"}`), false},
		"that of a retired service":   {intentions(allowWeb + "," + allowRetired), intentions(allowWeb), true},
		"an intention is added":       {intentions(allowRetired), intentions(allowWeb + "," + allowRetired), true},
		"a listener is left out":      {listeners(toWeb + "," + toDB), listeners(toWeb), false},
		"a listener is added":         {listeners(toWeb), listeners(toWeb + "," + toDB), true},
		"a linked service is dropped": {linked(`{"Name": "web"}, {"Name": "db"}`), linked(`{"Name": "web"}`), false},
		"the protocol of a live one":  {catalogtest.EntryDoc("service-defaults", "db", `"Protocol": "tcp"`), catalogtest.EntryDoc("service-defaults", "db", `"Protocol": "http"`), false},
	} {
		specs := audittest.EntrySpecs(t, c.file)
		specs.Entries[0].Writable = true
		report := audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, instances, c.live), Specs: specs})
		if f := audittest.FindingOf(t, report, "config-entry-drift"); (f.Fix != "") != c.hasFix {
			t.Errorf("%s: the fix is %q, and the advice %q", name, f.Fix, f.Advice)
		}
	}
}

func TestAnOrphanedSidecarIsRemovedOnlyIfNothingCanBeBehindIt(t *testing.T) {
	web := catalog.Instance{Service: "web", ID: "web"}
	renamed := catalog.Instance{Service: "web", ID: "web-renamed"}
	for advice, instances := range map[string][]catalog.Instance{
		"Register its instance again": {simCritical(simSidecar(web)), renamed},
		"still hands the sidecar out": {simSidecar(web)},
		"Deregister the sidecar":      {simCritical(simSidecar(web))},
	} {
		f := audittest.FindingOf(t, audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, instances)}), "orphan-sidecar")
		testenv.Contains(t, f.Advice, advice)
		testenv.Same(t, f.Fix != "", advice == "Deregister the sidecar")
	}
}

func TestNoFixRemovesANodeWithManyInstances(t *testing.T) {
	for count, hasFix := range map[int]bool{20: true, 60: false} {
		c := newSimCluster()
		c.agent("a1", catalog.Passing)
		for n := range count {
			c.put(catalog.Instance{Node: "a1", Service: "web", ID: fmt.Sprint(n), Port: 1 + n})
		}
		c.members(catalog.Member{Name: "a1", ID: "rebuilt", Alive: true})
		testenv.Same(t, audittest.FindingOf(t, c.audit(), "node-identity").Fix != "", hasFix)
	}
}
