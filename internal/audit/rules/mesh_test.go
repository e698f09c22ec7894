package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

// simDialler is the sidecar of an instance, with some upstreams.
func simDialler(of catalog.Instance, upstreams ...string) catalog.Instance {
	sidecar := simSidecar(of)
	for _, name := range upstreams {
		sidecar.Proxy.Upstreams = append(sidecar.Proxy.Upstreams, catalog.Upstream{Name: name})
	}
	return sidecar
}

// inMesh gives an instance of a service with its sidecar.
func inMesh(name string, upstreams ...string) []catalog.Instance {
	i := simInstance("n1", name, name)
	return []catalog.Instance{i, simDialler(i, upstreams...)}
}

func TestUnexpectedConfigEntry(t *testing.T) {
	gateway := simNomadTask("n1", "edge", 1)
	gateway.Kind = "ingress-gateway"
	someIntention := []string{catalogtest.Allowing("a", "b")}
	denyAll := catalogtest.EntryDoc("service-intentions", "*", `"Sources": [{"Name": "*", "Action": "deny"}]`)
	for name, c := range map[string]struct {
		specs, live []string
		exhaustive  bool
		want        []string
	}{
		"declared":           {specs: []string{webDefaults("")}, live: []string{webDefaults(`"Protocol": "http",`)}},
		"undeclared":         {live: []string{webDefaults("")}, want: []string{"info service-defaults/web"}},
		"exhaustive":         {live: []string{webDefaults("")}, exhaustive: true, want: []string{"warning service-defaults/web"}},
		"the controller's":   {live: []string{webDefaults(`"Meta": {"external-source": "kubernetes"},`)}},
		"the Gateway API's":  {live: []string{catalogtest.EntryDoc("api-gateway", "edge", `"Meta": {"k8s-name": "edge"}`)}},
		"Nomad's gateway":    {live: []string{catalogtest.EntryDoc("ingress-gateway", "edge", "")}},
		"another gateway":    {live: []string{catalogtest.EntryDoc("ingress-gateway", "other", "")}, want: []string{"info ingress-gateway/other"}},
		"no intention specs": {live: []string{catalogtest.Allowing("*", "*")}, want: []string{"info service-intentions/*"}},
		"allow all":          {specs: someIntention, live: []string{catalogtest.Allowing("*", "*")}, want: []string{"error service-intentions/*"}},
		"allow from all":     {specs: someIntention, live: []string{catalogtest.Allowing("*", "c")}, want: []string{"error service-intentions/c"}},
		"allow one":          {specs: someIntention, live: []string{catalogtest.Allowing("a", "c")}, want: []string{"info service-intentions/c"}},
		"deny all":           {specs: someIntention, live: []string{denyAll}, want: []string{"info service-intentions/*"}},
	} {
		t.Run(name, func(t *testing.T) {
			result := audittest.Run(audittest.Input{
				Specs: audittest.EntrySpecs(t, c.specs...), Snapshot: catalogtest.MeshOf(t, []catalog.Instance{gateway}, c.live...),
				Settings: audit.Settings{Exhaustive: c.exhaustive},
			})
			testenv.Same(t, audittest.FindingsOf(result, "unexpected-config-entry"), c.want)
		})
	}
	testenv.Same(t, audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, nil, catalogtest.Allowing("*", "*"))}).Findings, nil)
}

func TestAnUndeclaredSourceBesideDeclaredOnes(t *testing.T) {
	specs := audittest.EntrySpecs(t, catalogtest.Allowing("web", "db"))
	specs.Entries[0].OnlySource = "web"
	live := catalogtest.EntryDoc("service-intentions", "db", `"Sources": [{"Name": "web", "Action": "allow"}, {"Name": "*", "Action": "allow"}]`)
	result := audittest.Run(audittest.Input{Specs: specs, Snapshot: catalogtest.MeshOf(t, nil, live)})
	testenv.Same(t, audittest.FindingsOf(result, "unexpected-config-entry"), []string{"error service-intentions/db Sources[*]"})
}

func TestAnUnexpectedEntryIsShownMasked(t *testing.T) {
	live := catalogtest.EntryDoc("service-router", "web", `"Routes": [{"Match": {"HTTP": {"Header": [{"Name": "Authorization", "Exact": "QZ1"}]}}}]`)
	result := audittest.Run(audittest.Input{Specs: audittest.EntrySpecs(t), Snapshot: catalogtest.MeshOf(t, nil, live)})
	testenv.Contains(t, audittest.FindingOf(t, result, "unexpected-config-entry").Actual.Text, `"Exact":"<masked:`, `"Name":"Authorization"`)
}

func TestPendingEntriesAreJudgedAsApplied(t *testing.T) {
	running := slices.Concat(inMesh("web", "api"), inMesh("api"), inMesh("billing"))
	for name, c := range map[string]struct {
		specs, live []string
		want, words string
	}{
		"a good route": {specs: []string{catalogtest.RouteTo("api", `"Service": "billing"`), catalogtest.AllHTTP}},
		"a typo": {
			specs: []string{catalogtest.RouteTo("api", `"Service": "biling"`), catalogtest.AllHTTP},
			want:  "warning biling", words: `once the specs are applied, no service of this name is registered`,
		},
		"an edit": {
			specs: []string{catalogtest.RouteTo("api", `"Service": "biling"`)}, live: []string{catalogtest.AllHTTP, catalogtest.RouteTo("api", `"Service": "billing"`)},
			want: "warning biling", words: `the nearest name is "billing"`,
		},
		"a filter": {
			specs: []string{catalogtest.EntryDoc("service-resolver", "api", `"Subsets": {"v1": {"Filter": "v1 in Service.Tags"}}`)},
			live:  []string{catalogtest.AllHTTP, catalogtest.EntryDoc("service-resolver", "api", `"Subsets": {"v1": {}}`), catalogtest.RouteTo("api", `"ServiceSubset": "v1"`)},
			want:  "warning api subset.v1", words: "no proxy matches",
		},
		"not dialled": {specs: []string{catalogtest.RouteTo("billing", `"Service": "gone"`), catalogtest.AllHTTP}, want: "info gone", words: "no service"},
		"over TCP":    {specs: []string{catalogtest.RouteTo("api", `"Service": "billing"`)}, want: "warning api chain", words: "cannot be routed"},
		"an undefined subset": {
			specs: []string{catalogtest.RouteTo("api", `"ServiceSubset": "v3"`)},
			live:  []string{catalogtest.AllHTTP, catalogtest.EntryDoc("service-resolver", "api", `"Subsets": {"v1": {}}`)},
			want:  "warning api chain", words: `the nearest subset is "v1"`,
		},
		"another protocol behind a route": {
			specs: []string{catalogtest.EntryDoc("service-defaults", "billing", `"Protocol": "grpc"`)},
			live:  []string{catalogtest.AllHTTP, catalogtest.RouteTo("api", `"Service": "billing"`)},
			want:  "warning billing chain", words: "its protocol is grpc",
		},
		"a protocol behind a TCP listener": {
			specs: []string{catalogtest.EntryDoc("service-defaults", "billing", `"Protocol": "http"`)},
			live:  []string{catalogtest.EntryDoc("ingress-gateway", "edge", `"Listeners": [{"Port": 80, "Services": [{"Name": "billing"}]}]`)},
			want:  "info edge",
		},
		"another protocol before a failover": {
			specs: []string{catalogtest.EntryDoc("service-defaults", "api", `"Protocol": "tcp"`)},
			live:  []string{catalogtest.AllHTTP, catalogtest.EntryDoc("service-resolver", "api", `"Failover": {"*": {"Service": "billing"}}`)},
			want:  "warning billing chain", words: "would refuse",
		},
		"a circle": {
			specs: []string{catalogtest.EntryDoc("service-resolver", "api", `"Redirect": {"Service": "billing"}`)},
			live:  []string{catalogtest.EntryDoc("service-resolver", "billing", `"Redirect": {"Service": "api"}`)},
			want:  "warning api chain; info billing chain", words: "leads back",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := audittest.Run(audittest.Input{Specs: audittest.EntrySpecs(t, c.specs...), Snapshot: catalogtest.MeshOf(t, running, c.live...)})
			testenv.Same(t, strings.Join(audittest.FindingsOf(result, "dangling-reference"), "; "), c.want)
			if c.words != "" {
				f := audittest.FindingOf(t, result, "dangling-reference")
				testenv.Contains(t, f.Message, c.words)
				testenv.Same(t, f.Source.String(), "entries.hcl:1")
			}
		})
	}
}

func TestACorrectedSpecResolvesItsRoute(t *testing.T) {
	in := audittest.Input{Snapshot: catalogtest.MeshOf(t, slices.Concat(inMesh("web", "api"), inMesh("api"), inMesh("billing")), catalogtest.AllHTTP)}
	in.Specs = audittest.EntrySpecs(t, catalogtest.RouteTo("api", `"Service": "biling"`))
	open := audittest.FindingOf(t, in.Advance(), "dangling-reference")
	in.Specs = audittest.EntrySpecs(t, catalogtest.RouteTo("api", `"Service": "billing"`))
	testenv.Same(t, resolves(in.Advance(), open), true)
}

func TestAProtocolThatAnAgentCopiedFollowsThePendingEntry(t *testing.T) {
	running := slices.Concat(inMesh("web", "api"), inMesh("api"))
	running[1].Proxy.Upstreams[0].Protocol = "http"
	running[3].Proxy.Protocol = "http"
	result := audittest.Run(audittest.Input{
		Snapshot: catalogtest.MeshOf(t, running, catalogtest.EntryDoc("service-defaults", "api", `"Protocol": "http"`)),
		Specs:    audittest.EntrySpecs(t, catalogtest.EntryDoc("service-defaults", "api", `"Protocol": "grpc"`)),
	})
	testenv.Same(t, audittest.FindingsOf(result, "dangling-reference"), nil)
}

func TestWhatLeadsOutOfSightIsUnchecked(t *testing.T) {
	for name, narrow := range map[string]func(*catalog.Snapshot, *catalog.Upstream){
		"a peer":         func(_ *catalog.Snapshot, u *catalog.Upstream) { u.Peer = "east" },
		"a datacenter":   func(_ *catalog.Snapshot, u *catalog.Upstream) { u.Datacenter = "dc2" },
		"hidden entries": func(s *catalog.Snapshot, _ *catalog.Upstream) { s.Coverage.Sites[0].EntryKinds = nil },
		"no token":       func(s *catalog.Snapshot, _ *catalog.Upstream) { s.Coverage.Sites[0].Visibility = catalog.Unverifiable },
		"a namespace": func(s *catalog.Snapshot, u *catalog.Upstream) {
			s.Coverage.Sites[0].Enterprise = true
			s.Coverage.Sites[0].Namespaces = []string{catalog.Default}
			u.Namespace = "shop"
		},
		"a filter on checks":     filtering(t, "Checks.Status == passing"),
		"a filter past all size": filtering(t, strings.Repeat("(", 40)+"Service.ID == a"+strings.Repeat(")", 40)),
	} {
		t.Run(name, func(t *testing.T) {
			running := slices.Concat(inMesh("web", "db"), inMesh("api"))
			snapshot := catalogtest.MeshOf(t, running)
			narrow(snapshot, &running[1].Proxy.Upstreams[0])
			result := audittest.Run(audittest.Input{Snapshot: snapshot})
			testenv.Same(t, result.Findings, nil)
			testenv.Same(t, result.Complete, true)
			testenv.Contains(t, audittest.WhyUnchecked(result, "the references to 1 service"), "not read")
		})
	}
}

func filtering(t *testing.T, filter string) func(*catalog.Snapshot, *catalog.Upstream) {
	return func(s *catalog.Snapshot, u *catalog.Upstream) {
		u.Name = "api"
		fields := fmt.Sprintf(`"DefaultSubset": "a", "Subsets": {"a": {"Filter": %q}}`, filter)
		catalogtest.PutEntry(t, s, catalogtest.EntryDoc("service-resolver", "api", fields))
	}
}

func TestASensitiveNameIsNoSubject(t *testing.T) {
	specs := audittest.EntrySpecs(t)
	specs.Secrets = []string{"QZ-upstream", "QZ-route"}
	snapshot := catalogtest.MeshOf(t, slices.Concat(inMesh("web", "QZ-upstream", "api"), inMesh("api")),
		catalogtest.AllHTTP, catalogtest.RouteTo("api", `"Service": "QZ-route"`))
	result := audittest.Run(audittest.Input{Specs: specs, Snapshot: snapshot})
	testenv.Same(t, strings.Contains(strings.ToLower(fmt.Sprint(result)), "qz"), false)
	testenv.Contains(t, audittest.WhyUnchecked(result, "the references to 2 services"), "sensitive")
}

func TestAnEntryMayBeMeantForAnotherDatacenter(t *testing.T) {
	west := inMesh("api")
	west[0].Datacenter = "dc2"
	west[1].Datacenter = "dc2"
	entries := []string{catalogtest.Allowing("api", "db"), catalogtest.EntryDoc("service-resolver", "api", `"ConnectTimeout": "1s"`)}
	testenv.Same(t, audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, west, entries...)}).Findings, nil)

	dialledHere := catalogtest.MeshOf(t, slices.Concat(west, inMesh("web", "api")), entries...)
	testenv.Same(t, audittest.FindingsOf(audittest.Run(audittest.Input{Snapshot: dialledHere}), "dangling-reference"), []string{"warning api"})
}

func TestRoutesOfAnAPIGateway(t *testing.T) {
	gateway := catalog.Instance{Service: "edge", Kind: "api-gateway"}
	route := catalogtest.EntryDoc("http-route", "shop", `"Parents": [{"Name": "edge"}], "Rules": [{"Services": [{"Name": "gone"}]}]`)
	verdict := func(running ...catalog.Instance) []string {
		return audittest.FindingsOf(audittest.Run(audittest.Input{Snapshot: catalogtest.MeshOf(t, running, route)}), "dangling-reference")
	}
	testenv.Same(t, verdict(gateway), []string{"warning gone"})
	testenv.Same(t, verdict(), []string{"info edge", "info gone"})
}

func TestAnAbsentServiceStaysOneFinding(t *testing.T) {
	db := inMesh("db")
	start := func() *simCluster {
		c := newSimCluster()
		c.watch()
		c.put(slices.Concat(inMesh("web", "db"), inMesh("api", "db"), db)...)
		c.wait(time.Minute)
		c.remove(db...)
		return c
	}
	c := start()
	c.wait(10 * time.Second)
	audittest.WantVerdict(t, c.audit(), "")
	c.wait(time.Minute)
	audittest.WantCountAndWords(t, audittest.WantVerdict(t, c.audit(), "service-vanished db"), 1, `"api-sidecar-proxy" and "web-sidecar-proxy"`)

	c = start()
	c.Specs = audittest.SpecFile(t, "services: [{name: db}]")
	c.wait(time.Minute)
	result := c.audit()
	testenv.Same(t, audittest.FindingsOf(result, "dangling-reference"), nil)
	testenv.Contains(t, audittest.FindingOf(t, result, "missing-service").Message, `"api-sidecar-proxy" and "web-sidecar-proxy"`)
}

func TestLosingTheWholeServiceDoesNotResolveItsSubset(t *testing.T) {
	resolver := catalogtest.EntryDoc("service-resolver", "api", `"DefaultSubset": "v2", "Subsets": {"v2": {"Filter": "v2 in Service.Tags"}}`)
	in := audittest.Input{Snapshot: catalogtest.MeshOf(t, slices.Concat(inMesh("web", "api"), inMesh("api")), resolver)}
	testenv.Same(t, audittest.FindingsOf(in.Advance(), "dangling-reference"), []string{"warning api subset.v2"})
	in.Snapshot = catalogtest.MeshOf(t, inMesh("web", "api"), resolver)
	testenv.Same(t, in.Advance().Resolved, nil)
}
