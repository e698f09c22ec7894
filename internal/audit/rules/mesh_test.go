package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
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

func meshOf(t testing.TB, instances []catalog.Instance, entries ...string) *catalog.Snapshot {
	var pointers []*catalog.Instance
	for _, i := range instances {
		pointers = append(pointers, &i)
	}
	snapshot := catalogtest.New(pointers...)
	for _, doc := range entries {
		catalogtest.PutEntry(t, snapshot, doc)
	}
	return snapshot
}

func entryDoc(kind, name, fields string) string {
	return fmt.Sprintf(`{"Kind": %q, "Name": %q%s}`, kind, name, strings.TrimSuffix(", "+fields, ", "))
}

func routeTo(name, destination string) string {
	return entryDoc("service-router", name, `"Routes": [{"Match": {"HTTP": {"PathPrefix": "/x"}}, "Destination": {`+destination+`}}]`)
}

func allowing(source, destination string) string {
	return entryDoc("service-intentions", destination, fmt.Sprintf(`"Sources": [{"Name": %q, "Action": "allow"}]`, source))
}

var allHTTP = entryDoc("proxy-defaults", "global", `"Config": {"protocol": "http"}`)

// findingsOf lists a rule's findings as "SEVERITY SUBJECT FIELD".
func findingsOf(r *finding.Result, rule string) (lines []string) {
	for _, f := range r.Findings {
		if f.Rule == rule {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.Subject(), " ", f.Field)))
		}
	}
	return lines
}

func findingOf(t testing.TB, r *finding.Result, rule string) finding.Finding {
	t.Helper()
	at := slices.IndexFunc(r.Findings, func(f finding.Finding) bool { return f.Rule == rule })
	if at < 0 {
		t.Fatalf("no %s in %+v", rule, r.Findings)
	}
	return r.Findings[at]
}

func TestUnexpectedConfigEntry(t *testing.T) {
	gateway := simNomadTask("n1", "edge", 1)
	gateway.Kind = "ingress-gateway"
	someIntention := []string{allowing("a", "b")}
	denyAll := entryDoc("service-intentions", "*", `"Sources": [{"Name": "*", "Action": "deny"}]`)
	for name, c := range map[string]struct {
		specs, live []string
		exhaustive  bool
		want        []string
	}{
		"declared":           {specs: []string{webDefaults("")}, live: []string{webDefaults(`"Protocol": "http",`)}},
		"undeclared":         {live: []string{webDefaults("")}, want: []string{"info service-defaults/web"}},
		"exhaustive":         {live: []string{webDefaults("")}, exhaustive: true, want: []string{"warning service-defaults/web"}},
		"the controller's":   {live: []string{webDefaults(`"Meta": {"external-source": "kubernetes"},`)}},
		"the Gateway API's":  {live: []string{entryDoc("api-gateway", "edge", `"Meta": {"k8s-name": "edge"}`)}},
		"Nomad's gateway":    {live: []string{entryDoc("ingress-gateway", "edge", "")}},
		"another gateway":    {live: []string{entryDoc("ingress-gateway", "other", "")}, want: []string{"info ingress-gateway/other"}},
		"no intention specs": {live: []string{allowing("*", "*")}, want: []string{"info service-intentions/*"}},
		"allow all":          {specs: someIntention, live: []string{allowing("*", "*")}, want: []string{"error service-intentions/*"}},
		"allow from all":     {specs: someIntention, live: []string{allowing("*", "c")}, want: []string{"error service-intentions/c"}},
		"allow one":          {specs: someIntention, live: []string{allowing("a", "c")}, want: []string{"info service-intentions/c"}},
		"deny all":           {specs: someIntention, live: []string{denyAll}, want: []string{"info service-intentions/*"}},
	} {
		t.Run(name, func(t *testing.T) {
			result := audittest.Run(audittest.Input{
				Specs: entrySpecs(t, c.specs...), Snapshot: meshOf(t, []catalog.Instance{gateway}, c.live...),
				Settings: audit.Settings{Exhaustive: c.exhaustive},
			})
			testenv.Same(t, findingsOf(result, "unexpected-config-entry"), c.want)
		})
	}
	testenv.Same(t, audittest.Run(audittest.Input{Snapshot: meshOf(t, nil, allowing("*", "*"))}).Findings, nil)
}

func TestAnUndeclaredSourceBesideDeclaredOnes(t *testing.T) {
	specs := entrySpecs(t, allowing("web", "db"))
	specs.Entries[0].OnlySource = "web"
	live := entryDoc("service-intentions", "db", `"Sources": [{"Name": "web", "Action": "allow"}, {"Name": "*", "Action": "allow"}]`)
	result := audittest.Run(audittest.Input{Specs: specs, Snapshot: meshOf(t, nil, live)})
	testenv.Same(t, findingsOf(result, "unexpected-config-entry"), []string{"error service-intentions/db Sources[*]"})
}

func TestAnUnexpectedEntryIsShownMasked(t *testing.T) {
	live := entryDoc("service-router", "web", `"Routes": [{"Match": {"HTTP": {"Header": [{"Name": "Authorization", "Exact": "QZ1"}]}}}]`)
	result := audittest.Run(audittest.Input{Specs: entrySpecs(t), Snapshot: meshOf(t, nil, live)})
	testenv.Contains(t, findingOf(t, result, "unexpected-config-entry").Actual.Text, `"Exact":"<masked:`, `"Name":"Authorization"`)
}

func TestPendingEntriesAreJudgedAsApplied(t *testing.T) {
	running := slices.Concat(inMesh("web", "api"), inMesh("api"), inMesh("billing"))
	for name, c := range map[string]struct {
		specs, live []string
		want, words string
	}{
		"a good route": {specs: []string{routeTo("api", `"Service": "billing"`), allHTTP}},
		"a typo": {
			specs: []string{routeTo("api", `"Service": "biling"`), allHTTP},
			want:  "warning biling", words: `once the specs are applied, no service of this name is registered`,
		},
		"an edit": {
			specs: []string{routeTo("api", `"Service": "biling"`)}, live: []string{allHTTP, routeTo("api", `"Service": "billing"`)},
			want: "warning biling", words: `the nearest name is "billing"`,
		},
		"a filter": {
			specs: []string{entryDoc("service-resolver", "api", `"Subsets": {"v1": {"Filter": "v1 in Service.Tags"}}`)},
			live:  []string{allHTTP, entryDoc("service-resolver", "api", `"Subsets": {"v1": {}}`), routeTo("api", `"ServiceSubset": "v1"`)},
			want:  "warning api subset.v1", words: "no proxy matches",
		},
		"not dialled": {specs: []string{routeTo("billing", `"Service": "gone"`), allHTTP}, want: "info gone"},
		"over TCP":    {specs: []string{routeTo("api", `"Service": "billing"`)}, want: "warning api chain", words: "cannot be routed"},
		"an undefined subset": {
			specs: []string{routeTo("api", `"ServiceSubset": "v3"`)},
			live:  []string{allHTTP, entryDoc("service-resolver", "api", `"Subsets": {"v1": {}}`)},
			want:  "warning api chain", words: `the nearest subset is "v1"`,
		},
		"another protocol behind a route": {
			specs: []string{entryDoc("service-defaults", "billing", `"Protocol": "grpc"`)},
			live:  []string{allHTTP, routeTo("api", `"Service": "billing"`)},
			want:  "warning billing chain", words: "its protocol is grpc",
		},
		"a circle": {
			specs: []string{entryDoc("service-resolver", "api", `"Redirect": {"Service": "billing"}`)},
			live:  []string{entryDoc("service-resolver", "billing", `"Redirect": {"Service": "api"}`)},
			want:  "warning api chain; info billing chain", words: "leads back",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := audittest.Run(audittest.Input{Specs: entrySpecs(t, c.specs...), Snapshot: meshOf(t, running, c.live...)})
			testenv.Same(t, strings.Join(findingsOf(result, "dangling-reference"), "; "), c.want)
			if c.want != "" {
				f := findingOf(t, result, "dangling-reference")
				testenv.Contains(t, f.Message, c.words)
				testenv.Same(t, f.Source.String(), "entries.hcl:1")
			}
		})
	}
}

func TestACorrectedSpecResolvesItsRoute(t *testing.T) {
	in := audittest.Input{Snapshot: meshOf(t, slices.Concat(inMesh("web", "api"), inMesh("api"), inMesh("billing")), allHTTP)}
	in.Specs = entrySpecs(t, routeTo("api", `"Service": "biling"`))
	open := findingOf(t, in.Advance(), "dangling-reference")
	in.Specs = entrySpecs(t, routeTo("api", `"Service": "billing"`))
	testenv.Same(t, resolves(in.Advance(), open), true)
}

func TestAProtocolThatAnAgentCopiedFollowsThePendingEntry(t *testing.T) {
	running := slices.Concat(inMesh("web", "api"), inMesh("api"))
	running[1].Proxy.Upstreams[0].Protocol = "http"
	running[3].Proxy.Protocol = "http"
	result := audittest.Run(audittest.Input{
		Snapshot: meshOf(t, running, entryDoc("service-defaults", "api", `"Protocol": "http"`)),
		Specs:    entrySpecs(t, entryDoc("service-defaults", "api", `"Protocol": "grpc"`)),
	})
	testenv.Same(t, findingsOf(result, "dangling-reference"), nil)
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
			snapshot := meshOf(t, running)
			narrow(snapshot, &running[1].Proxy.Upstreams[0])
			result := audittest.Run(audittest.Input{Snapshot: snapshot})
			testenv.Same(t, result.Findings, nil)
			testenv.Same(t, result.Complete, true)
			testenv.Contains(t, whyUnchecked(result, "the references to 1 service"), "not read")
		})
	}
}

func filtering(t *testing.T, filter string) func(*catalog.Snapshot, *catalog.Upstream) {
	return func(s *catalog.Snapshot, u *catalog.Upstream) {
		u.Name = "api"
		fields := fmt.Sprintf(`"DefaultSubset": "a", "Subsets": {"a": {"Filter": %q}}`, filter)
		catalogtest.PutEntry(t, s, entryDoc("service-resolver", "api", fields))
	}
}

func TestASensitiveNameIsNoSubject(t *testing.T) {
	specs := entrySpecs(t)
	specs.Secrets = []string{"QZ-upstream", "QZ-route"}
	snapshot := meshOf(t, slices.Concat(inMesh("web", "QZ-upstream", "api"), inMesh("api")),
		allHTTP, routeTo("api", `"Service": "QZ-route"`))
	result := audittest.Run(audittest.Input{Specs: specs, Snapshot: snapshot})
	testenv.Same(t, strings.Contains(strings.ToLower(fmt.Sprint(result)), "qz"), false)
	testenv.Contains(t, whyUnchecked(result, "the references to 2 services"), "sensitive")
}

func TestAnEntryMayBeMeantForAnotherDatacenter(t *testing.T) {
	west := inMesh("api")
	west[0].Datacenter = "dc2"
	west[1].Datacenter = "dc2"
	entries := []string{allowing("api", "db"), entryDoc("service-resolver", "api", `"ConnectTimeout": "1s"`)}
	testenv.Same(t, audittest.Run(audittest.Input{Snapshot: meshOf(t, west, entries...)}).Findings, nil)

	dialledHere := meshOf(t, slices.Concat(west, inMesh("web", "api")), entries...)
	testenv.Same(t, findingsOf(audittest.Run(audittest.Input{Snapshot: dialledHere}), "dangling-reference"), []string{"warning api"})
}

func TestRoutesOfAnAPIGateway(t *testing.T) {
	gateway := catalog.Instance{Service: "edge", Kind: "api-gateway"}
	route := entryDoc("http-route", "shop", `"Parents": [{"Name": "edge"}], "Rules": [{"Services": [{"Name": "gone"}]}]`)
	verdict := func(running ...catalog.Instance) []string {
		return findingsOf(audittest.Run(audittest.Input{Snapshot: meshOf(t, running, route)}), "dangling-reference")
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
	wantVerdict(t, c.audit(), "")
	c.wait(time.Minute)
	wantCountAndWords(t, wantVerdict(t, c.audit(), "service-vanished db"), 1, `"api-sidecar-proxy" and "web-sidecar-proxy"`)

	c = start()
	c.Specs = specFile(t, "services: [{name: db}]")
	c.wait(time.Minute)
	result := c.audit()
	testenv.Same(t, findingsOf(result, "dangling-reference"), nil)
	testenv.Contains(t, findingOf(t, result, "missing-service").Message, `"api-sidecar-proxy" and "web-sidecar-proxy"`)
}

func TestLosingTheWholeServiceDoesNotResolveItsSubset(t *testing.T) {
	resolver := entryDoc("service-resolver", "api", `"DefaultSubset": "v2", "Subsets": {"v2": {"Filter": "v2 in Service.Tags"}}`)
	in := audittest.Input{Snapshot: meshOf(t, slices.Concat(inMesh("web", "api"), inMesh("api")), resolver)}
	testenv.Same(t, findingsOf(in.Advance(), "dangling-reference"), []string{"warning api subset.v2"})
	in.Snapshot = meshOf(t, inMesh("web", "api"), resolver)
	testenv.Same(t, in.Advance().Resolved, nil)
}
