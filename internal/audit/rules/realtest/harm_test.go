package realtest_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// reachable asks Consul for all that can carry traffic.
func (m *liveMesh) reachable() map[string]bool {
	facts := map[string]bool{}
	for _, destination := range chainNames {
		proxies, _, err := m.API.Health().Connect(destination, "", true, nil)
		m.must(err)
		for _, p := range proxies {
			facts[destination+" is served by "+p.Service.ID] = true
		}
		for _, id := range m.endpointsOf(destination) {
			facts["traffic for "+destination+" reaches "+id] = true
		}
		for _, source := range chainNames {
			allowed, _, err := m.API.Connect().IntentionCheck(&api.IntentionCheck{Source: source, Destination: destination}, nil)
			m.must(err)
			if allowed && m.isRegistered(source) && len(proxies) > 0 {
				facts[source+" may dial "+destination] = true
			}
		}
	}
	for _, gateway := range []string{"ingress", "terminating"} {
		services, _, err := m.API.Catalog().GatewayServices(gateway, nil)
		m.must(err)
		for _, s := range services {
			facts[fmt.Sprint(gateway, " serves ", s.Service.Name, " at ", s.Port)] = m.isRegistered(gateway)
		}
	}
	maps.DeleteFunc(facts, func(_ string, holds bool) bool { return !holds })
	return facts
}

func (m *liveMesh) isRegistered(service string) bool {
	instances, _, err := m.API.Catalog().Service(service, "", nil)
	m.must(err)
	return len(instances) > 0
}

// endpointsOf lists the passing proxies at the ends of a discovery chain.
func (m *liveMesh) endpointsOf(name string) (ids []string) {
	answer, _, err := m.API.DiscoveryChain().Get(name, nil, nil)
	m.must(err)
	for _, node := range answer.Chain.Nodes {
		if node.Resolver == nil {
			continue
		}
		target := answer.Chain.Targets[node.Resolver.Target]
		proxies, _, err := m.API.Health().Connect(target.Service, "", true, &api.QueryOptions{Filter: target.Subset.Filter})
		m.must(err)
		for _, p := range proxies {
			ids = append(ids, p.Service.ID)
		}
	}
	return ids
}

func drawAnyEntry(t *rapid.T, slot int) string {
	names := rapid.SliceOfNDistinct(rapid.SampledFrom(chainNames), 1, 3, rapid.ID).Draw(t, "names")
	list := func(item func(at int, name string) string) string {
		var items []string
		for at, name := range names {
			items = append(items, item(at, name))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	switch name := chainNames[slot%4]; {
	case slot < 12:
		return drawEntry(t, []string{configentry.Resolver, configentry.Splitter, configentry.Router}[slot/4], name)
	case slot <= 16:
		names[0] = rapid.SampledFrom([]string{names[0], "*"}).Draw(t, "first source")
		return catalogtest.EntryDoc(configentry.Intentions, append(slices.Clone(chainNames), "*")[slot-12], `"Sources": `+list(func(_ int, name string) string {
			return fmt.Sprintf(`{"Name": %q, "Action": %q}`, name, rapid.SampledFrom([]string{"allow", "allow", "deny"}).Draw(t, "action"))
		}))
	case slot == 17:
		return catalogtest.EntryDoc(configentry.IngressGateway, "ingress", `"Listeners": `+list(func(_ int, name string) string {
			return fmt.Sprintf(`{"Port": %d, "Protocol": "http", "Services": [{"Name": %q}]}`, 8000+slices.Index(chainNames, name), name)
		}))
	}
	return catalogtest.EntryDoc(configentry.TerminatingGateway, "terminating", `"Services": `+list(func(_ int, name string) string {
		return fmt.Sprintf(`{"Name": %q}`, name)
	}))
}

func (m *liveMesh) registerAtRandom(t *rapid.T) {
	m.must(m.Put(meshNode, liveService("bystander", "bystander")))
	for kind, name := range map[api.ServiceKind]string{api.ServiceKindIngressGateway: "ingress", api.ServiceKindTerminatingGateway: "terminating"} {
		m.must(m.Put(meshNode, liveGateway(kind, name)))
	}
	for _, name := range chainNames {
		for _, version := range rapid.SampledFrom([][]string{nil, {"v1"}, {"v1", "v2"}}).Draw(t, name) {
			pair := withSidecar(name, version)
			status := rapid.SampledFrom([]string{api.HealthPassing, api.HealthPassing, api.HealthCritical}).Draw(t, "status")
			m.must(m.Put(meshNode, pair[1], consultest.Check(meshNode, pair[1], status)))
			if isOrphan := rapid.IntRange(0, 3).Draw(t, "orphan") == 0; !isOrphan {
				m.must(m.Put(meshNode, pair[0]))
			}
		}
	}
}

// clear deletes every entry, also those that a fix wrote. One that another still needs goes in a later round.
func (m *liveMesh) clear() {
	for entries := m.snapshot().Entries; len(entries) > 0; entries = m.snapshot().Entries {
		for key := range entries {
			_, _ = m.API.ConfigEntries().Delete(key.Kind, key.Name, nil)
		}
	}
	m.written = nil
	m.reset()
}

func TestRealFixesLoseNothingThatWasReachable(t *testing.T) {
	testenv.Slow(t)
	for _, deniesByDefault := range []bool{false, true} {
		t.Run(fmt.Sprint("default deny ", deniesByDefault), func(outer *testing.T) {
			outer.Parallel()
			m := &liveMesh{liveAuditor: auditorOf(outer, consultest.Start(outer, consultest.Options{ACL: deniesByDefault}), "")}
			token := "CONSUL_HTTP_TOKEN="
			if deniesByDefault {
				m.liveAuditor = auditorOf(outer, m.Agent, consultest.RootToken)
				token += consultest.RootToken
			}
			var run, withheld int
			testenv.Property(outer, func(t *rapid.T) {
				m.clear()
				m.registerAtRandom(t)
				m.must(m.write(catalogtest.AllHTTP))
				specs := outer.TempDir()
				for _, slot := range rapid.SliceOfNDistinct(rapid.IntRange(0, 18), 2, 6, rapid.ID).Draw(t, "entries") {
					if rapid.Bool().Draw(t, "is live") {
						_ = m.write(drawAnyEntry(t, slot)) // Consul may refuse it for the sake of the others.
					}
					m.must(os.WriteFile(filepath.Join(specs, fmt.Sprint(slot, ".json")), []byte(drawAnyEntry(t, slot)), 0o600))
				}
				before := m.reachable()
				findings := serious(audittest.Run(audittest.Input{Snapshot: m.snapshot(), Specs: loadSpecs(specs)}))
				at := slices.IndexFunc(findings, func(f finding.Finding) bool { return f.Fix != "" })
				withheld += len(findings)
				// Each fix is judged against the catalog as it is, so the audit is run again after each.
				for ; at >= 0; at = slices.IndexFunc(findings, func(f finding.Finding) bool { return f.Fix != "" }) {
					m.runFix(findings[at], token)
					run++
					after := m.reachable()
					for fact := range before {
						if !after[fact] {
							t.Fatalf("after the fix of %s, it is no longer true that %s", findings[at].Subject(), fact)
						}
					}
					before = after
					findings = serious(audittest.Run(audittest.Input{Snapshot: m.snapshot(), Specs: loadSpecs(specs)}))
				}
			})
			outer.Logf("%d fixes were run, for %d findings", run, withheld)
			if run == 0 {
				outer.Error("no fix was offered")
			}
		})
	}
}

func TestRealEntriesOfTwoDatacentersAreOne(t *testing.T) {
	t.Parallel()
	east := consultest.Start(t, consultest.Options{Datacenter: "east"})
	consultest.Start(t, consultest.Options{Datacenter: "west", Node: "west", JoinWAN: east, HCL: `primary_datacenter = "east"`})
	l := auditorOf(t, east, "")
	testenv.Eventually(t, "east knows west", func() bool { return len(l.snapshot().Coverage.Unasked) > 0 })
	var paths []load.Path
	for datacenter, protocol := range map[string]string{"east": "http", "west": "grpc"} {
		path := filepath.Join(t.TempDir(), "web.json")
		l.must(os.WriteFile(path, []byte(catalogtest.EntryDoc("service-defaults", "web", `"Protocol": "`+protocol+`"`)), 0o600))
		paths = append(paths, load.Path{Path: path, Scope: catalog.Scope{Datacenter: datacenter}})
	}
	report := audittest.Run(audittest.Input{Snapshot: l.snapshot(), Specs: load.Load(paths, nil)})
	testenv.Same(t, audittest.FindingOf(t, report, "duplicate-owner").Service, "web")
	missing := audittest.FindingOf(t, report, "config-entry-missing")
	testenv.Same(t, missing.Fix, "")
	testenv.Contains(t, missing.Advice, "also reaches west")
}
