package rules_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/traefik"
	"consul-auditor/internal/workload"
)

// opening is a way to make a rule fire.
type opening func(*testing.T, *simCluster)

func declaring(entries string, instances ...catalog.Instance) opening {
	return func(t *testing.T, c *simCluster) {
		c.Specs = audittest.SpecFile(t, "services: ["+entries+"]")
		c.put(instances...)
	}
}

func playing(play func(*simCluster)) opening { return func(_ *testing.T, c *simCluster) { play(c) } }

func holding(instances ...catalog.Instance) opening { return playing(simHolding(instances...)) }

func declaringEntry(declared string, live ...string) opening {
	return func(t *testing.T, c *simCluster) {
		c.Specs = audittest.EntrySpecs(t, webDefaults(declared))
		for _, fields := range live {
			catalogtest.PutEntry(t, c.Snapshot, webDefaults(fields))
		}
	}
}

// openings holds, for each rule, a case for each kind of evidence that its findings can rest on.
func openings() map[string][]opening {
	const s = time.Second
	web := simInstance("a1", "web", "web", "b", "a")
	routed := simInstance("a1", "web", "web", "traefik.http.routers.a.rule=x")
	task := func(n int) catalog.Instance { return simNomadTask("a1", "web", n) }
	inNamespace := func(name string) workload.Replica {
		return workload.Replica{Job: &spec.Job{Namespace: name, Name: "web"}}
	}
	liveJob := func(e spec.Service, instances ...catalog.Instance) opening {
		return playing(func(c *simCluster) {
			allocation := inNamespace("default")
			simAllocations(true, map[int]workload.Replica{1: allocation}, instances...)(c)
			e.Origin = spec.NomadLive
			e.Name = spec.Literal("web")
			e.Count = spec.AtLeastOne
			e.Job = allocation.Job
			e.Source = finding.Source{File: "Nomad job default/web"}
			e.Job.Source = e.Source
			c.Live.Specs.Services = []*spec.Service{&e}
		})
	}
	twoPods := kubetest.Cluster(kubetest.Web(1), kubetest.Web(2))
	return map[string][]opening{
		"missing-service":    {declaring("{name: web}"), liveJob(spec.Service{}), livePods(twoPods, 1)},
		"unexpected-service": {declaring("", web)},
		"instance-count":     {declaring("{name: web, count: 2}", web), declaring("{name: web, count: 1}", task(1), task(2))},
		"tag-drift":          {declaring("{name: web, tags: []}", web), liveJob(spec.Service{Tags: &spec.Tags{Items: []spec.Pattern{spec.Literal("a")}}}, task(1))},
		"tag-order":          {declaring("{name: web, tags: [a, b]}", web), holding(web, simInstance("n2", "web", "web", "a", "b"))},
		"meta-drift":         {declaring("{name: web, meta: {team: shop}}", web)},
		"field-drift":        {declaring("{name: web, port: 80}", web)},
		"check-drift":        {declaring("{name: web, checks: [alive]}", web)},
		"namespace-drift":    {declaring("{name: web, namespace: shop}", web), declaringEntry(`"Namespace": "shop",`, "")},
		"duplicate-owner": {func(t *testing.T, c *simCluster) {
			c.Specs = audittest.EntrySpecs(t, webDefaults(`"Protocol": "http",`), webDefaults(`"Protocol": "grpc",`))
			catalogtest.PutEntry(t, c.Snapshot, webDefaults(`"Protocol": "http",`))
		}},
		"node-drift": {playing(func(c *simCluster) {
			node := &spec.Node{Name: "a1", Address: new(spec.Literal("b")), Source: finding.Source{File: "state", Line: 1}}
			c.Specs = &spec.Set{Files: []string{"state"}, Nodes: []*spec.Node{node}}
		})},
		"config-entry-missing": {declaringEntry("")},
		"config-entry-drift":   {declaringEntry(`"Protocol": "http",`, "")},
		"unexpected-config-entry": {func(t *testing.T, c *simCluster) {
			declaring("")(t, c)
			catalogtest.PutEntry(t, c.Snapshot, webDefaults(""))
		}},
		"dangling-reference": {
			holding(web, simDialler(web, "db")),
			playing(func(c *simCluster) {
				c.put(dialling(catalog.Upstream{Name: "db", Peer: "west"})...)
				c.Links = peeredWith(catalog.PeeringActive)
			}),
			playing(func(c *simCluster) {
				c.put(dialling(catalog.Upstream{Name: "db", Type: catalog.UpstreamQuery})...)
				c.Links = answering(catalog.MeshLookup{Kind: catalog.LookupQuery, Scope: catalogtest.Scope, Name: "db"}, catalog.NotFound)
			}),
			playing(func(c *simCluster) {
				c.put(dialling(catalog.Upstream{Name: "db", Datacenter: "dc9"})...)
				c.Links = answering(catalog.MeshLookup{Kind: catalog.LookupDatacenter, Scope: catalog.Scope{Datacenter: "dc9"}}, catalog.NotFound)
			}),
			func(t *testing.T, c *simCluster) {
				catalogtest.PutEntry(t, c.Snapshot, catalogtest.Allowing("db", "web"))
			},
			func(t *testing.T, c *simCluster) {
				c.Specs = audittest.EntrySpecs(t, `{"Kind": "service-resolver", "Name": "web", "Redirect": {"Service": "db"}}`)
			},
		},
		"flapping": {playing(func(c *simCluster) { c.flap(6, s, s, web) })},
		"rewrite-churn": {playing(func(c *simCluster) {
			for n := range 9 {
				c.put(simInstance("a1", "web", "web", fmt.Sprint(n%2)))
			}
		})},
		"instance-churn": {crashingPod, playing(func(c *simCluster) {
			for n := range 8 {
				c.put(task(n))
				c.wait(20 * s)
				c.remove(task(n))
			}
		})},
		"mass-removal":        {playing(func(c *simCluster) { c.put(simFleet(10, 4, "i")...); c.remove(simFleet(10, 4, "i")[:30]...) })},
		"reregistration-loop": {holding(withVirtualAddress(task(1)))},
		"silent-rewrites":     {playing(func(c *simCluster) { sampleAgent(c, 2*time.Minute, 30*s, 4, func(int) {}) })},
		"node-failed":         {playing(func(c *simCluster) { c.agent("a1", catalog.Critical); c.put(web) })},
		"unexpanded-variable": {holding(simInstance("a1", "web", "web", "${x}"))},
		"mixed-namespaces": {
			holding(simMeta(task(1), "k8s-namespace", "a"), simMeta(task(2), "k8s-namespace", "b")),
			playing(simAllocations(true, map[int]workload.Replica{1: inNamespace("a"), 2: inNamespace("b")}, task(1), task(2))),
		},
		"orphan-sidecar": {holding(simSidecar(web))},
		"zombie-instance": {
			livePods(kubetest.Cluster(kubetest.Web(1)), 1, 2),
			playing(simAllocations(true, map[int]workload.Replica{1: {Ended: true}}, task(1))),
			playing(func(c *simCluster) {
				c.put(simCritical(task(1)), task(2))
				c.criticalSince(c.Now.Add(-3*time.Hour), task(1))
			}),
		},
		"endpoint-conflict":   {holding(simAt(web, "10.0.0.1", 80), simAt(simInstance("n2", "api", "api"), "10.0.0.1", 80))},
		"case-collision":      {holding(web, simInstance("n2", "Web", "Web"))},
		"shared-nomad-agent":  {holding(simNomadClient("a1", 1), simNomadClient("a1", 2))},
		"doomed-registration": {holding(simMeta(web, "external-source", "terraform"))},
		"routing-conflict":    {holding(routed, simSidecar(routed))},
		"rejected-route": {
			holding(routed, simInstance("a1", "api", "api", "traefik.http.routers.a.rule=y")),
			playing(func(c *simCluster) {
				c.put(simAt(routed, "10.0.0.1", 80))
				c.Traefik = serving("a", traefik.ServedRouter{Rule: "x", Disabled: true, Errors: []string{"bad rule"}})
			}),
		},
		"denied-upstream": {
			playing(func(c *simCluster) {
				c.put(slices.Concat(inMesh("web", "db"), inMesh("db"))...)
				c.Links = linksOf(catalog.SiteLinks{DefaultIntention: "deny"})
			}),
			func(t *testing.T, c *simCluster) {
				c.put(slices.Concat(inMesh("web", "db"), inMesh("db"))...)
				catalogtest.PutEntry(t, c.Snapshot, denying("web", "db"))
			},
		},
		"peering-broken": {playing(func(c *simCluster) { c.Links = peeredWith(catalog.PeeringTerminated) })},
		"replication-stalled": {playing(func(c *simCluster) {
			c.Links = linksOf(catalog.SiteLinks{Primary: "dc0", Behind: []string{"service-defaults/web"}})
		})},
		"ghost-node": {holding(withAgentCheck(simInstance("left", "db", "db")))},
		"role-count": {
			declaring("{name: web, roles: {primary: 1}}", web),
			holding(simInstance("a1", "vault", "vault:a:8200", "active"), simInstance("n2", "vault", "vault:b:8200", "active")),
		},
		"unhealthy-service": {
			playing(func(c *simCluster) { c.put(web); c.setHealth(catalog.Critical, web) }),
			declaring("{name: web, healthy: 2}", web),
		},
		"degraded-service": {
			playing(func(c *simCluster) {
				c.put(task(1), task(2))
				c.wait(time.Minute)
				c.setHealth(catalog.Critical, task(1))
			}),
			playing(func(c *simCluster) {
				c.put(web)
				for range 4 {
					c.wait(15 * s)
					c.setHealth(catalog.Critical, web)
					c.wait(40 * s)
					c.setHealth(catalog.Passing, web)
				}
			}),
		},
		"forgotten-maintenance": {playing(func(c *simCluster) {
			c.put(simCheck(web, "_service_maintenance:web", catalog.Critical))
			c.remember()
			c.wait(13 * time.Hour)
		})},
		"check-flapping": {
			playing(func(c *simCluster) { c.put(web); c.flip(6, 2*s, web) }),
			playing(func(c *simCluster) {
				c.put(web)
				c.NoisyChecks = []catalog.NoisyCheck{{Service: catalog.ServiceKey{Scope: catalogtest.Scope, Name: "web"}, Node: "a1", InstanceID: "web", Writes: 3}}
			}),
		},
		"service-vanished":    {playing(func(c *simCluster) { c.put(simCritical(web)); c.wait(time.Minute); c.remove(web) })},
		"unmonitored-check":   {holding(simDefinedCheck(simInstance("external", "db", "db")))},
		"check-takeover":      {playing(takeOverCheck)},
		"unreachable-address": {holding(simAt(web, "127.0.0.1", 80))},
		"node-identity":       {playing(func(c *simCluster) { c.members(catalog.Member{Name: "a1", ID: "rebuilt", Alive: true}); c.wait(s) })},
		"agent-out-of-sync":   {playing(func(c *simCluster) { c.readAgent(web); c.remember() })},
		"view-incomplete":     {playing(func(c *simCluster) { c.Snapshot.Coverage.Sites[0].Visibility = catalog.Filtered })},
	}
}

// narrowings gives every way to take some of the evidence away. Each changes a copy of the cluster's input.
func narrowings(c *simCluster) map[string]func(*simCluster) *evidence.Set {
	ways := map[string]func(*simCluster) *evidence.Set{
		"no sites": func(c *simCluster) *evidence.Set {
			c.Snapshot = catalog.NewSnapshot(c.Now)
			return c.Evidence()
		},
		"no config entries": func(c *simCluster) *evidence.Set {
			clear(c.Snapshot.Entries)
			c.Snapshot.Coverage.Sites[0].EntryKinds = nil
			return c.Evidence()
		},
		"no history": func(c *simCluster) *evidence.Set {
			c.Past = history.Past{}
			return c.Evidence()
		},
		"a gap as long as any window": func(c *simCluster) *evidence.Set {
			began := c.Now
			c.Now = c.Now.Add(5 * time.Hour)
			c.Past.Changes = []catalog.Change{catalog.NewGap(catalog.Scope{}, began, c.Now.Add(-time.Second), "away")}
			c.Past.HealthChanges = nil
			c.Past.Intervals = append(slices.Clip(c.Past.Intervals), history.Interval{Site: catalogtest.Scope.Site(), From: c.Now.Add(-time.Second), To: c.Now})
			return c.Evidence()
		},
		"no member list": func(c *simCluster) *evidence.Set {
			set := c.Evidence()
			evidence.Members.Put(set, nil, c.Now, errors.New("refused"))
			return set
		},
		"another site's member list": func(c *simCluster) *evidence.Set {
			c.Members = &catalog.Members{Site: catalog.Scope{Datacenter: "dc2", Partition: catalog.Default}}
			return c.Evidence()
		},
		"the agent is away": func(c *simCluster) *evidence.Set {
			c.AgentStates = catalog.AgentStates{{Node: catalogtest.Scope.Node("a1"), Unavailable: "refused"}}
			return c.Evidence()
		},
		"another agent is asked": func(c *simCluster) *evidence.Set {
			c.AgentStates = catalog.AgentStates{{Node: catalogtest.Scope.Node("a2")}}
			return c.Evidence()
		},
		"Consul refuses the links": func(c *simCluster) *evidence.Set {
			c.Links = linksOf(catalog.SiteLinks{PeeringsUnread: "refused", BehindUnread: "refused"})
			return c.Evidence()
		},
		"Traefik is away": func(c *simCluster) *evidence.Set {
			set := c.Evidence()
			evidence.Traefik.Put(set, nil, c.Now, errors.New("refused"))
			return set
		},
		"no sample of outputs": func(c *simCluster) *evidence.Set {
			c.NoisyChecks = nil
			return c.Evidence()
		},
		"no agents": func(c *simCluster) *evidence.Set {
			c.Agents = nil
			return c.Evidence()
		},
		"agents refuse": func(c *simCluster) *evidence.Set {
			c.Agents = []catalog.AgentActivity{{Node: catalogtest.Scope.Node("a1"), Unavailable: "the token lacks agent:read"}}
			return c.Evidence()
		},
	}
	addCatalogNarrowings(c, ways)
	addSpecNarrowings(c, ways)
	return ways
}

func addCatalogNarrowings(c *simCluster, ways map[string]func(*simCluster) *evidence.Set) {
	hiding := map[string]func(*catalog.Snapshot){"everything": func(s *catalog.Snapshot) { clear(s.Services); clear(s.Nodes); clear(s.Entries) }}
	for key := range c.Snapshot.Services {
		hiding["the service "+key.Name] = func(s *catalog.Snapshot) { delete(s.Services, key) }
	}
	for key := range c.Snapshot.Nodes {
		hiding["the node "+key.Name] = func(s *catalog.Snapshot) {
			delete(s.Nodes, key)
			for service, instances := range s.Services {
				s.Services[service] = slices.DeleteFunc(slices.Clone(instances), func(i *catalog.Instance) bool { return i.Node == key.Name })
				if len(s.Services[service]) == 0 {
					delete(s.Services, service)
				}
			}
		}
	}
	for what, hide := range hiding {
		for _, visibility := range []catalog.Visibility{catalog.Unverifiable, catalog.Filtered, catalog.Partial, catalog.Unread} {
			ways[fmt.Sprintf("visibility %d hides %s", visibility, what)] = func(c *simCluster) *evidence.Set {
				hide(c.Snapshot)
				c.Snapshot.Coverage.Sites[0].Visibility = visibility
				return c.Evidence()
			}
		}
	}
}

func addSpecNarrowings(c *simCluster, ways map[string]func(*simCluster) *evidence.Set) {
	files := func(value *spec.Set, err error) func(*simCluster) *evidence.Set {
		return func(c *simCluster) *evidence.Set {
			set := c.Evidence()
			evidence.Specs.Put(set, value, c.Now, err)
			return set
		}
	}
	live := func(view *workload.View, err error) func(*simCluster) *evidence.Set {
		return func(c *simCluster) *evidence.Set {
			set := c.Evidence()
			evidence.OfScheduler(c.Live.Scheduler).Put(set, view, c.Now, err)
			return set
		}
	}
	if c.Specs != nil {
		file := c.Specs.Files[0]
		ways["the specs hang"] = files(nil, errors.New("no answer"))
		ways["the file is broken"] = files(&spec.Set{Errors: []*spec.Error{{File: file, Message: "broken"}}}, nil)
		ways["its folder cannot be read"] = files(&spec.Set{Errors: []*spec.Error{{File: ".", Message: "permission denied"}}}, nil)
		ways["the file leaves resources out"] = files(&spec.Set{Files: []string{file}, Partial: []string{file}}, nil)
	}
	if c.Live == nil {
		return
	}
	ways["the scheduler is down"] = live(nil, errors.New("connection refused"))
	if c.Live.Scheduler == workload.Kubernetes {
		limited := kubetest.Cluster()
		limited.Cluster.Limited = map[string][]string{workload.KindPod: {"other"}}
		ways["its namespace is hidden"] = live(limited, nil)
		return
	}
	unreadable := audittest.Allocations(true, nil)
	for id, a := range c.Live.Replicas {
		unreadable.Replicas[id] = &workload.Replica{Job: a.Job, Ended: a.Ended, Unreadable: true}
	}
	ways["Nomad's token lists nothing"] = live(audittest.Allocations(false, nil), nil)
	ways["Nomad's token reads no job"] = live(unreadable, nil)
}

func (open opening) play(t *testing.T) *simCluster {
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	c.watch()
	open(t, c)
	if c.Agents == nil {
		c.Now = c.Now.Add(50 * time.Second) // What was just seen to change is given time.
	}
	return c
}

func TestNoRuleClosesAFindingOnLessEvidence(t *testing.T) {
	for _, rule := range rules.All {
		if len(openings()[rule.ID]) == 0 {
			t.Errorf("no case opens %s", rule.ID)
		}
		for n, open := range openings()[rule.ID] {
			t.Run(fmt.Sprint(rule.ID, " ", n), func(t *testing.T) {
				c := open.play(t)
				findings := c.remember().Findings
				at := slices.IndexFunc(findings, func(f finding.Finding) bool { return f.Rule == rule.ID })
				if at < 0 {
					t.Fatalf("the case gives %+v", findings)
				}
				for name, narrow := range narrowings(c) {
					narrowed := *c
					narrowed.Snapshot = c.Snapshot.Clone()
					narrowed.Snapshot.Coverage.Sites = slices.Clone(c.Snapshot.Coverage.Sites)
					set := narrow(&narrowed)
					if report, state := narrowed.Step(c.Auditor(), set); state.Open[findings[at].ID] == nil {
						t.Errorf("%s: resolved %d, dropped %d", name, len(report.Resolved), len(report.Dropped))
					}
				}
			})
		}
	}
}

func TestAnOverrideOfAWindowOrThresholdActsAsTheRulesOwnSettingDoes(t *testing.T) {
	for _, rule := range rules.All {
		var extremes []audit.RuleSettings
		if rule.Threshold > 0 {
			extremes = append(extremes, audit.RuleSettings{Threshold: 1000})
		}
		if rule.Window > 0 {
			extremes = append(extremes, audit.RuleSettings{Window: time.Millisecond}, audit.RuleSettings{Window: 1000 * time.Hour})
		}
		silencing := 0
		for _, open := range openings()[rule.ID] {
			findsWith := func(general audit.RuleSettings, overrides ...audit.Override) []finding.Finding {
				c := open.play(t)
				c.Settings = audit.Settings{Rules: map[string]audit.RuleSettings{rule.ID: general}, Overrides: overrides}
				return ofRule(c.audit(), rule.ID)
			}
			for _, extreme := range extremes {
				usual := findsWith(audit.RuleSettings{})
				subject := finding.Selector{Rule: rule.ID, Service: usual[0].Service, Node: usual[0].Node}
				defaults := audit.RuleSettings{Threshold: rule.Threshold, Window: rule.Window}
				testenv.Same(t, findsWith(audit.RuleSettings{}, audit.Override{Selector: subject, RuleSettings: extreme}), findsWith(extreme))
				testenv.Same(t, findsWith(extreme, audit.Override{Selector: subject, RuleSettings: defaults}), usual)
				if len(findsWith(extreme)) == 0 {
					silencing++
				}
			}
		}
		if len(extremes) > 0 && silencing == 0 {
			t.Errorf("no setting of %s made a difference", rule.ID)
		}
	}
}
