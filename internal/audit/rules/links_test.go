package rules_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func linksOf(site catalog.SiteLinks) *catalog.Links {
	site.Site = catalogtest.Scope.Site()
	return &catalog.Links{Sites: []catalog.SiteLinks{site}}
}

// peeredWith has one peering, named east.
func peeredWith(state string, imported ...string) *catalog.Links {
	return linksOf(catalog.SiteLinks{DefaultIntention: "allow", Peerings: []catalog.Peering{{Name: "east", State: state, Imported: imported}}})
}

func answering(lookup catalog.MeshLookup, result catalog.LookupResult) *catalog.Links {
	links := linksOf(catalog.SiteLinks{DefaultIntention: "allow"})
	links.Answers = []catalog.Answer{{MeshLookup: lookup, Result: result}}
	return links
}

func denying(source, destination string) string {
	return catalogtest.EntryDoc("service-intentions", destination, fmt.Sprintf(`"Sources": [{"Name": %q, "Action": "deny"}]`, source))
}

// dialling gives web and its sidecar.
func dialling(upstream catalog.Upstream) []catalog.Instance {
	web := inMesh("web")
	web[1].Proxy.Upstreams = []catalog.Upstream{upstream}
	return web
}

func withAgentCheck(i catalog.Instance) catalog.Instance {
	i.Checks = []catalog.Check{{ID: "http", Status: catalog.Passing, OfAgent: true}}
	return i
}

func cutOffBy(f finding.Finding) (names []string) {
	for _, affected := range f.Affected {
		if affected.CutOff {
			names = append(names, affected.Service)
		}
	}
	return names
}

func TestDeniedUpstreamAndItsTwins(t *testing.T) {
	const denied = "denied-upstream web upstreams.db"
	atLayer7 := catalogtest.EntryDoc("service-intentions", "db",
		`"Sources": [{"Name": "web", "Permissions": [{"Action": "deny", "HTTP": {"PathPrefix": "/"}}]}]`)
	redirect := catalogtest.EntryDoc("service-resolver", "db", `"Redirect": {"Service": "replica"}`)
	for name, c := range map[string]struct {
		byDefault   string
		entries     []string
		want, words string
	}{
		"the default denies":     {"deny", nil, denied, "the default is to deny"},
		"the default allows":     {"allow", nil, "", ""},
		"the default is unknown": {"", nil, "", ""},
		"it is allowed":          {"deny", []string{catalogtest.Allowing("web", "db")}, "", ""},
		"it is denied":           {"allow", []string{denying("web", "db")}, denied, "service-intentions/db denies"},
		"the exact source wins":  {"deny", []string{catalogtest.Allowing("web", "db"), denying("*", "*")}, "", ""},
		"the exact target wins":  {"allow", []string{denying("*", "db"), catalogtest.Allowing("web", "*")}, denied, "service-intentions/db"},
		"layer 7":                {"deny", []string{catalogtest.AllHTTP, atLayer7}, "", ""},
		"behind a redirect": {
			"deny", []string{redirect, catalogtest.Allowing("web", "db")}, "denied-upstream web upstreams.replica", `it dials "db"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := audittest.Run(audittest.Input{
				Snapshot: catalogtest.MeshOf(t, slices.Concat(inMesh("web", "db"), inMesh("db"), inMesh("replica")), c.entries...),
				Links:    linksOf(catalog.SiteLinks{DefaultIntention: c.byDefault}),
			})
			f := audittest.WantVerdict(t, result, c.want)
			testenv.Contains(t, f.Message, c.words)
			testenv.Same(t, audittest.WhyUnchecked(result, "the intentions") != "", c.byDefault == "")
			if c.want == denied {
				testenv.Same(t, cutOffBy(f), []string{"db"})
			}
		})
	}
}

func TestAFailingPeeringWaitsAndIsAnErrorOnlyWhileItIsDialled(t *testing.T) {
	in := audittest.Input{
		Snapshot: catalogtest.MeshOf(t, dialling(catalog.Upstream{Name: "db", Peer: "east"})),
		Links:    peeredWith(catalog.PeeringFailing, "db"), Now: catalogtest.Time, Watching: true,
	}
	audittest.WantVerdict(t, in.Advance(), "")
	in.Now = in.Now.Add(21 * time.Second)
	result := in.Advance()
	testenv.Same(t, len(result.Findings), 1)
	f := audittest.FindingOf(t, result, "peering-broken")
	testenv.Same(t, f.Severity, finding.Error)
	testenv.Same(t, cutOffBy(f), []string{"web"})

	in.Snapshot = catalogtest.MeshOf(t, inMesh("web"))
	testenv.Same(t, audittest.FindingOf(t, in.Advance(), "peering-broken").Severity, finding.Warning)
	in.Links = peeredWith(catalog.PeeringActive, "db")
	testenv.Same(t, resolves(in.Advance(), f), true)
}

func TestAMeshGatewayIsNeededWhereTheModeSaysSo(t *testing.T) {
	gatewayIn := func(datacenter string, health catalog.Health) catalog.Instance {
		i := simCheck(simInstance("gate", "edge", "edge"), "alive", health)
		i.Kind, i.Datacenter, i.Proxy = "mesh-gateway", datacenter, &catalog.Proxy{}
		return i
	}
	here, there := gatewayIn("dc1", catalog.Passing), gatewayIn("dc2", catalog.Passing)
	for name, c := range map[string]struct {
		mode     string
		gateways []catalog.Instance
		lacking  []string
	}{
		"none":                {"none", nil, nil},
		"remote":              {"remote", []catalog.Instance{there}, nil},
		"remote without one":  {"remote", []catalog.Instance{here}, []string{"dc2"}},
		"local":               {"local", []catalog.Instance{here, there}, nil},
		"local without ours":  {"local", []catalog.Instance{there}, []string{"dc1"}},
		"local without their": {"local", []catalog.Instance{here}, []string{"dc2"}},
	} {
		t.Run(name, func(t *testing.T) {
			db := inMesh("db")
			db[0].Datacenter, db[1].Datacenter = "dc2", "dc2"
			web := dialling(catalog.Upstream{Name: "db", Datacenter: "dc2", Settings: map[string]string{catalog.SettingGatewayMode: c.mode}})
			result := audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, slices.Concat(web, db, c.gateways))})
			var lacking []string
			for _, f := range result.Findings {
				testenv.Contains(t, f.Message, "no mesh gateway is in service in "+f.Datacenter)
				testenv.Same(t, cutOffBy(f), []string{"web"})
				lacking = append(lacking, f.Datacenter)
			}
			testenv.Same(t, lacking, c.lacking)
		})
	}
}

func TestAnAPIGatewaysRouteIsJudgedByItsStatus(t *testing.T) {
	route := func(status string) string {
		return catalogtest.EntryDoc("http-route", "shop", `"Parents": [{"Name": "edge", "SectionName": "htps"}], "Rules": [{"Services": [{"Name": "web"}]}],
			"Status": {"Conditions": [{"Type": "Bound", "Status": "`+status+`", "Reason": "FailedToBind", "Message": "no listener matches",
			"Resource": {"Kind": "api-gateway", "Name": "edge", "SectionName": "htps"}}]}`)
	}
	edge := simInstance("n1", "edge", "edge")
	edge.Kind, edge.Proxy = "api-gateway", &catalog.Proxy{}
	auditOf := func(status string) *finding.Result {
		return audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, append(inMesh("web"), edge), catalogtest.AllHTTP, route(status))})
	}
	audittest.WantVerdict(t, auditOf("True"), "")
	f := audittest.WantVerdict(t, auditOf("False"), "rejected-route http-route/shop")
	testenv.Contains(t, f.Message, "Bound=False at edge/htps: no listener matches")
	testenv.Same(t, f.Severity, finding.Error)
	testenv.Same(t, cutOffBy(f), []string{"web"})
}

func TestWhatPassesAndCannotBeReached(t *testing.T) {
	web := simInstance("a1", "web", "web")
	on := func(node, id, address string) catalog.Instance {
		return simAt(simInstance(node, "db", id), address, 5432)
	}
	withAgents := func(instances ...catalog.Instance) func(*simCluster) {
		return func(c *simCluster) {
			c.agent("a1", catalog.Passing)
			c.agent("a2", catalog.Passing)
			c.put(instances...)
		}
	}
	other := simInstance("a2", "web", "web")
	runSimCases(t, false, []simCase{
		{"a sidecar outlives its service's health", "orphan-sidecar web-sidecar-proxy checks", withAgents(simCritical(web), simSidecar(web), other, simSidecar(other))},
		{"the sidecar follows", "", withAgents(simCritical(web), simCritical(simSidecar(web)), other, simSidecar(other))},
		{"a ghost", "ghost-node node left", simHolding(withAgentCheck(simInstance("left", "db", "db")))},
		{"its agent is there", "", withAgents(withAgentCheck(web))},
		{"an external node", "", simHolding(simCheck(simInstance("external", "db", "db"), "pushed", catalog.Passing))},
		{"two host names", "unreachable-address db address", simHolding(on("n1", "a", "a.example"), on("n2", "b", "b.example"))},
		{"one host name", "", simHolding(on("n1", "a", "a.example"))},
		{"a URL", "unreachable-address db address", simHolding(on("n1", "a", "https://a.example"))},
		{"IPv6", "", simHolding(on("n1", "a", "2001:db8::1"), on("n2", "b", "2001:db8::2"))},
		{"one registration on two agents", "endpoint-conflict db node", withAgents(on("a1", "db-7", "10.0.0.7"), on("a2", "db-7", "10.0.0.7"))},
		{"a virtual address", "", withAgents(on("a1", "db", "10.0.0.7"), on("a2", "db", "10.0.0.7"))},
	})
}

func TestAFailingPeeringCountsAtOnceInASnapshot(t *testing.T) {
	in := audittest.Input{Snapshot: catalogtest.MeshOf(t, inMesh("web")), Links: peeredWith(catalog.PeeringFailing), Watching: true}
	in.Settings.FromSnapshot = true
	testenv.Same(t, audittest.FindingOf(t, audittest.Run(in), "peering-broken").Severity, finding.Warning)
}

func TestAPreparedQueryIsJudgedByItsService(t *testing.T) {
	auditWith := func(in *audittest.Input, service, allowed string) *finding.Result {
		web := dialling(catalog.Upstream{Name: "nearest", Type: catalog.UpstreamQuery})
		in.Snapshot = catalogtest.MeshOf(t, slices.Concat(web, inMesh("db")), catalogtest.Allowing(allowed, "db"))
		in.Links = linksOf(catalog.SiteLinks{DefaultIntention: "deny"})
		lookup := catalog.MeshLookup{Kind: catalog.LookupQuery, Scope: catalogtest.Scope, Name: "nearest"}
		in.Links.Answers = []catalog.Answer{{MeshLookup: lookup, Result: catalog.Found, Service: service}}
		return in.Advance()
	}
	in := &audittest.Input{Now: catalogtest.Time}
	f := audittest.WantVerdict(t, auditWith(in, "db", "db"), "denied-upstream web upstreams.db")

	unknown := auditWith(in, "", "db")
	testenv.Same(t, resolves(unknown, f), false)
	testenv.Contains(t, audittest.WhyUnchecked(unknown, "the intentions for the prepared queries"), "is not known")

	testenv.Same(t, resolves(auditWith(in, "db", "web"), f), true)
}
