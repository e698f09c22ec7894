package realtest_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

var chainNames = []string{"a", "b", "c", "d"}

// drawEntry draws an entry that is valid by itself. Consul may refuse it for the sake of the others.
func drawEntry(t *rapid.T, kind, name string) string {
	target := func() string {
		return fmt.Sprintf(`"Service": %q, "ServiceSubset": %q`,
			rapid.SampledFrom(chainNames).Draw(t, "service"), rapid.SampledFrom([]string{"", "", "", "v1", "v2"}).Draw(t, "subset"))
	}
	switch kind {
	case configentry.Router:
		return catalogtest.RouteTo(name, target())
	case configentry.Splitter:
		first := target()
		second := target()
		if first == second {
			return catalogtest.EntryDoc(kind, name, `"Splits": [{"Weight": 100, `+first+`}]`)
		}
		return catalogtest.EntryDoc(kind, name, fmt.Sprintf(`"Splits": [{"Weight": 50, %s}, {"Weight": 50, %s}]`, first, second))
	case configentry.ServiceDefaults:
		return catalogtest.EntryDoc(kind, name, `"Protocol": "`+rapid.SampledFrom([]string{"http", "http", "tcp"}).Draw(t, "protocol")+`"`)
	}
	return catalogtest.EntryDoc(kind, name, versionSubsets+rapid.SampledFrom([]string{
		"", `, "DefaultSubset": "v1"`, `, "Redirect": {` + target() + `}`, `, "Failover": {"*": {` + target() + `}}`,
		`, "DefaultSubset": "v2", "Failover": {"v2": {` + target() + `}}`,
	}).Draw(t, "resolver"))
}

// deadEnds asks Consul where a service's traffic ends with no proxy, and gives that as findings would.
func (m *liveMesh) deadEnds(name string) []string {
	answer, _, err := m.API.DiscoveryChain().Get(name, nil, nil)
	m.must(err)
	chain := answer.Chain
	count := func(service, filter string) int {
		proxies, _, err := m.API.Health().Connect(service, "", false, &api.QueryOptions{Filter: filter})
		m.must(err)
		return len(proxies)
	}
	isServed := func(id string) bool { return count(chain.Targets[id].Service, chain.Targets[id].Subset.Filter) > 0 }
	dead := map[string]bool{}
	var visit func(node *api.DiscoveryGraphNode, unmatched bool)
	visit = func(node *api.DiscoveryGraphNode, unmatched bool) {
		for at, route := range node.Routes {
			visit(chain.Nodes[route.NextNode], at == len(node.Routes)-1)
		}
		for _, split := range node.Splits {
			visit(chain.Nodes[split.NextNode], false)
		}
		r := node.Resolver
		if r == nil || isServed(r.Target) || r.Failover != nil && slices.ContainsFunc(r.Failover.Targets, isServed) {
			return
		}
		switch target := chain.Targets[r.Target]; {
		case count(target.Service, "") > 0:
			dead["warning "+target.Service+" subset."+target.ServiceSubset] = true
		case !unmatched || target.Service != name:
			dead["warning "+target.Service] = true
		}
	}
	visit(chain.Nodes[chain.StartNode], false)
	return slices.Sorted(maps.Keys(dead))
}

func TestRealRandomChainsAgreeWithConsul(t *testing.T) {
	m := &liveMesh{liveAuditor: startLiveAuditor(t)}
	var refusals, faults int
	testenv.Property(t, func(t *rapid.T) {
		m.reset()
		services := withSidecar("web", "v1", api.Upstream{DestinationName: "a"})
		for _, name := range chainNames {
			for _, version := range rapid.SampledFrom([][]string{nil, {"v1"}, {"v2"}, {"v1", "v2"}}).Draw(t, name) {
				services = append(services, withSidecar(name, version)...)
			}
		}
		for _, s := range services {
			m.must(m.Put(meshNode, s))
		}
		m.must(m.write(catalogtest.AllHTTP))
		model := catalogtest.MeshOf(m.t, nil, catalogtest.AllHTTP)
		for _, n := range rapid.SliceOfNDistinct(rapid.IntRange(0, 15), 4, 12, rapid.ID).Draw(t, "entries") {
			kind := []string{configentry.Resolver, configentry.Splitter, configentry.Router, configentry.ServiceDefaults}[n/4]
			doc := drawEntry(t, kind, chainNames[n%4])
			entry, _ := configentry.Parse([]byte(doc))
			entry.Scope = catalogtest.Scope
			refusal, sure := configentry.NewMesh(model).CheckWrite(entry)
			err := m.write(doc)
			if !sure || (err == nil) != (refusal == nil) {
				t.Fatalf("of %s, Consul says %v, and the auditor %+v", doc, err, refusal)
			}
			if err == nil {
				catalogtest.PutEntry(m.t, model, doc)
			} else {
				refusals++
			}
		}
		got := audittest.FindingsOf(audittest.Run(audittest.Input{Snapshot: m.snapshot()}), "dangling-reference")
		got = slices.DeleteFunc(got, func(line string) bool { return strings.HasPrefix(line, "info") })
		testenv.Same(t, slices.Sorted(slices.Values(got)), m.deadEnds("a"))
		faults += len(got)
	})
	t.Logf("%d dead ends and %d refused writes", faults, refusals)
	if faults == 0 || refusals == 0 {
		t.Error("the chains are too plain")
	}
}
