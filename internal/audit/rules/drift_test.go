package rules_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/native"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

var driftNow = time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)

// tagged makes instances from "NAME TAG TAG...", where NAME may be NAMESPACE:NAME.
func tagged(lines ...string) (instances []*catalog.Instance) {
	for n, line := range lines {
		words := strings.Fields(line)
		i := &catalog.Instance{Node: fmt.Sprint("n", n), ID: fmt.Sprint("id-", n), Service: words[0], Tags: words[1:], Port: 80}
		if namespace, name, scoped := strings.Cut(words[0], ":"); scoped {
			i.Namespace, i.Service = namespace, name
		}
		instances = append(instances, i)
	}
	return instances
}

func briefly(findings []finding.Finding) (lines []string) {
	for _, f := range findings {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprintf("%s %s %s %s x%d", f.Severity, f.Rule, f.Service, f.Field, f.Count)), " "))
	}
	return lines
}

func expectFindings(t fataler, r *finding.Result, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, briefly(r.Findings)); diff != "" {
		t.Fatalf("findings (-want +got):\n%s", diff)
	}
}

func TestDriftFromASpecFile(t *testing.T) {
	for name, c := range map[string]struct {
		entries    string
		live, want []string
		enterprise bool
	}{
		"match":                  {entries: `{name: web, tags: [a, "z=${any}"], port: 80, count: 2}`, live: []string{"web a z=1", "web a z="}},
		"omitted is unchecked":   {entries: `{name: web}`, live: []string{"web x"}},
		"null is empty":          {entries: `{name: web, tags: []}, {name: db, tags: }`, live: []string{"web", "db"}},
		"empty expects none":     {entries: `{name: web, tags: []}`, live: []string{"web a"}, want: []string{"error tag-drift web tags x1"}},
		"one finding for many":   {entries: `{name: web, tags: [a, b]}`, live: []string{"web b a", "web a b", "web b a"}, want: []string{"warning tag-order web tags x2"}},
		"order ignored":          {entries: `{name: web, tags: [a, b], tag_order: ignore}`, live: []string{"web b a", "web a b"}},
		"tags are a multiset":    {entries: `{name: web, tags: [a, b]}`, live: []string{"web a b a"}, want: []string{"error tag-drift web tags x1"}},
		"patterns pair up":       {entries: `{name: web, tags: ["${any}", "z=${any}"], tag_order: ignore}`, live: []string{"web z=1 q"}},
		"meta and port":          {entries: `{name: web, meta: {team: shop}, port: 81}`, live: []string{"web"}, want: []string{"error field-drift web port x1", "warning meta-drift web meta.team x1"}},
		"check":                  {entries: `{name: web, checks: [alive]}`, live: []string{"web"}, want: []string{"warning check-drift web checks x1"}},
		"too few":                {entries: `{name: web, count: {min: 2}}`, live: []string{"web"}, want: []string{"warning instance-count web count x1"}},
		"must not exist":         {entries: `{name: web, count: 0}, {name: db, count: 0}`, live: []string{"web"}, want: []string{"warning instance-count web count x1"}},
		"best fit":               {entries: `{name: pg, tags: [rw, eu], count: 1}, {name: pg, tags: [ro, eu], count: 2}`, live: []string{"pg ro eu", "pg rw eu", "pg eu ro"}, want: []string{"warning tag-order pg tags x1"}},
		"a tie goes to need":     {entries: `{name: pg, count: 2}, {name: pg, tags: [rw], count: 1}`, live: []string{"pg rw", "pg ro", "pg ro"}},
		"an entry without any":   {entries: `{name: pg, tags: [rw]}, {name: pg, tags: [ro]}`, live: []string{"pg ro"}, want: []string{"warning instance-count pg count x0"}},
		"role tags may move":     {entries: `{name: pg, tags: [db], roles: {primary: 1}}`, live: []string{"pg db", "pg primary db"}},
		"missing with sidecar":   {entries: `{name: web, sidecar: {}}`, live: []string{"db"}, want: []string{"error missing-service web x1", "info unexpected-service db x1"}},
		"missing sidecar":        {entries: `{name: web, sidecar: {}}`, live: []string{"web"}, want: []string{"error missing-service web-sidecar-proxy x1"}},
		"sidecar inherits":       {entries: `{name: web, tags: [a], sidecar: {}}`, live: []string{"web a", "web-sidecar-proxy"}, want: []string{"error tag-drift web-sidecar-proxy tags x1"}},
		"short with sidecar":     {entries: `{name: web, count: 2, sidecar: {}}`, live: []string{"web", "web-sidecar-proxy"}, want: []string{"warning instance-count web count x1"}},
		"a pattern as name":      {entries: `{name: "pr-${n}", tags: [a]}`, live: []string{"pr-1 a", "pr-2 b"}, want: []string{"error tag-drift pr-2 tags x1"}},
		"patterns among names":   {entries: `{name: "${a}b-b${c}"}, {name: "x${n}-b"}, {name: "${n}-q"}`, live: []string{"b-b-b", "x1-b"}, want: []string{"error missing-service ${n}-q x1"}},
		"Consul ignores case":    {entries: `{name: Web}`, live: []string{"web"}},
		"another datacenter":     {entries: `{name: web}, {name: db, datacenter: dc9}`, live: []string{"web"}},
		"ignored namespace":      {entries: `{name: web, namespace: shop, sidecar: {}}`, live: []string{"web", "web-sidecar-proxy"}, want: []string{"error namespace-drift web namespace x1"}},
		"ignored partition":      {entries: `{name: web, partition: eu}`, live: []string{"web"}, want: []string{"error namespace-drift web partition x1"}},
		"wrong namespace":        {enterprise: true, entries: `{name: web, namespace: shop}`, live: []string{"blog:web"}, want: []string{"error namespace-drift web namespace x1"}},
		"a namesake is no stray": {enterprise: true, entries: `{name: web, namespace: shop}, {name: web, namespace: blog}`, live: []string{"blog:web"}, want: []string{"error missing-service web x1"}},
		"another partition":      {enterprise: true, entries: `{name: web}, {name: db, partition: eu}`, live: []string{"shop:web"}},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := catalogtest.New(tagged(c.live...)...)
			snapshot.Coverage.Sites[0].Enterprise = c.enterprise
			r := audittest.Run(audittest.Input{Specs: audittest.SpecFile(t, "services: ["+c.entries+"]"), Snapshot: snapshot, Now: driftNow})
			expectFindings(t, r, c.want...)
			for _, f := range r.Findings {
				if f.Message == "" || f.Advice == "" || f.Writer == "" || f.Source.Line == 0 && f.Rule != "unexpected-service" {
					t.Errorf("the finding is not whole: %+v", f)
				}
			}
			if !r.Complete {
				t.Errorf("incomplete: %+v", r.Unchecked)
			}
		})
	}
}

func TestAmongManyEntriesEachInstanceFindsItsOwn(t *testing.T) {
	entries, live := []string{`{name: pg, tags: [db, "any=${n}"], count: 1}`, `{name: pg, tags: [db, gone]}`}, []string{"pg db any=1"}
	for n := range 30 {
		entries = append(entries, fmt.Sprintf(`{name: pg, tags: [db, shard-%d], port: 80, count: 1}`, n))
		live = append(live, fmt.Sprintf("pg db shard-%d", n))
	}
	live[7] = "pg shard-6 db"
	r := audittest.Run(audittest.Input{Specs: audittest.SpecFile(t, "services: ["+strings.Join(entries, ",")+"]"), Snapshot: catalogtest.New(tagged(live...)...), Now: driftNow})
	expectFindings(t, r, "warning instance-count pg count x0", "warning tag-order pg tags x1")
}

func TestTwoSpecsMayNameOneInstanceInDifferentWords(t *testing.T) {
	// A plan leaves the ID unknown, and the state beside it has it.
	specs := &spec.Set{Files: []string{"plan.json", "terraform.tfstate"}}
	for _, id := range []spec.Pattern{spec.Unknown("id"), spec.Literal("id-0")} {
		specs.Services = append(specs.Services, &spec.Service{Origin: spec.Terraform, Name: spec.Literal("web"), ID: &id, Node: "n0", Count: spec.Range{Min: 1, Max: 1}})
	}
	expectFindings(t, audittest.Run(audittest.Input{Specs: specs, Snapshot: catalogtest.New(tagged("web")...), Now: driftNow}))
}

func TestWithoutASpecSiblingsMustAgreeOnOrder(t *testing.T) {
	snapshot := catalogtest.New(tagged("web b a", "web a b", "web a b", "db x", "db y")...)
	r := audittest.Run(audittest.Input{Snapshot: snapshot, Now: driftNow})
	expectFindings(t, r, "info tag-order web tags x1")
	if got := r.Findings[0].Expected.String(); got != `["a", "b"]` {
		t.Errorf("expected is %s", got)
	}
}

func TestWhatIsOutOfSightIsNeverMissingOrResolved(t *testing.T) {
	specs := audittest.SpecFile(t, "services: [{name: web, count: 2}, {name: db}]")
	earlier := audittest.Input{Specs: specs, Snapshot: catalogtest.New(tagged("web")...), Now: driftNow}
	expectFindings(t, earlier.Advance(), "error missing-service db x1", "warning instance-count web count x1")
	for visibility, want := range map[catalog.Visibility][]string{
		catalog.Unverifiable: {"warning view-incomplete x1"}, catalog.Filtered: {"warning view-incomplete x1"}, catalog.Partial: nil, catalog.Unread: nil,
	} {
		snapshot := catalogtest.New(tagged("web")...)
		snapshot.Coverage.Sites[0].Visibility = visibility
		in := audittest.Input{Specs: specs, Snapshot: snapshot, Now: driftNow}
		r := audittest.Run(in)
		expectFindings(t, r, want...)
		in.State = earlier.State
		if later := audittest.Run(in); r.Complete || !r.Failed() || len(later.Resolved)+len(later.Dropped) > 0 {
			t.Errorf("visibility %d passes for a whole view", visibility)
		}
		in.State = lifecycle.State{}
		in.Waivers = []finding.Waiver{{Selector: finding.Selector{Rule: "view-incomplete"}, Reason: "one team's view"}}
		if r = audittest.Run(in); r.Complete || r.Failed() != (want == nil) {
			t.Errorf("visibility %d with a waiver: complete %t, failed %t", visibility, r.Complete, r.Failed())
		}
	}
}

func TestABrokenSpecMakesNothingUnexpected(t *testing.T) {
	specs := audittest.SpecFile(t, "exhaustive: true\nservices: [{name: web, port: 1}]")
	in := audittest.Input{Specs: specs, Snapshot: catalogtest.New(tagged("web", "db")...), Now: driftNow}
	expectFindings(t, audittest.Run(in), "error field-drift web port x1", "warning unexpected-service db x1")
	specs.Errors = []*spec.Error{{File: "db.yaml", Line: 3, Message: "broken"}}
	r := audittest.Run(in)
	expectFindings(t, r, "error field-drift web port x1")
	if r.Complete {
		t.Error("the audit is complete")
	}
}

func TestSettingsAndWaivers(t *testing.T) {
	at := finding.Source{File: "auditor.yaml", Line: 7}
	r := audittest.Run(audittest.Input{
		Specs:    audittest.SpecFile(t, "services: [{name: legacy-a, port: 1, tags: []}, {name: web, port: 1, meta: {a: b}}, {name: db}]"),
		Snapshot: catalogtest.New(tagged("legacy-a x", "web")...), Now: driftNow,
		Settings: audit.Settings{
			Rules: map[string]audit.RuleSettings{"meta-drift": {Off: true}, "missing-service": {Severity: finding.Info}},
		},
		Waivers: []finding.Waiver{
			{Selector: finding.Selector{Service: "legacy-*", Field: "port"}, Reason: "moving", Until: driftNow.Add(time.Second), Source: at},
			{Selector: finding.Selector{Rule: "tag-drift"}, Reason: "old", Until: driftNow.Truncate(24 * time.Hour), Source: at},
			{Selector: finding.Selector{Rule: "tag-order", Service: "web"}, Reason: "stale", Source: at},
		},
	})
	expectFindings(t, r, "error tag-drift legacy-a tags x1", "error field-drift web port x1", "info missing-service db x1")
	got := append(briefly(r.Waived), r.Notices...)
	want := []string{
		"error field-drift legacy-a port x1",
		"the waiver for tag-drift at auditor.yaml:7 expired on 2027-01-01 (old)",
		"the waiver for tag-order web at auditor.yaml:7 matches nothing (stale)",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestARolloutIsInfoUntilItHasLasted(t *testing.T) {
	instances := tagged("web v1", "web v2")
	for n, i := range instances {
		i.ID = fmt.Sprintf("%s%036d-web", catalog.NomadTaskPrefix, n)
	}
	specs := audittest.SpecFile(t, "services: [{name: web, tags: [v2]}]")
	specs.Services[0].Job = &spec.Job{Name: "web", MayRollOut: true}
	in := audittest.Input{Specs: specs, Snapshot: catalogtest.New(instances...), Now: driftNow}
	expectFindings(t, in.Advance(), "info tag-drift web tags x1")
	in.Now = driftNow.Add(30 * time.Minute)
	expectFindings(t, audittest.Run(in), "error tag-drift web tags x1")
}

func TestTwoOwnersOfOneInstance(t *testing.T) {
	for other, want := range map[string][]string{"[a]": nil, "[b]": {"warning duplicate-owner web owner x1"}} {
		specs := audittest.SpecFile(t, "services: [{name: web, tags: [a]}, {name: web, tags: "+other+"}]")
		for _, e := range specs.Services {
			e.Node, e.ID, e.Count = "n0", new(spec.Literal("id-0")), spec.Range{Min: 1, Max: 1}
		}
		expectFindings(t, audittest.Run(audittest.Input{Specs: specs, Snapshot: catalogtest.New(tagged("web a")...), Now: driftNow}), want...)
	}
}

func anyCatalog(t *rapid.T) []*catalog.Instance {
	text := rapid.OneOf(rapid.StringN(0, 6, -1), rapid.SampledFrom([]string{
		"a", "b", "", " ", "null", "~", "1.10", "no", "0x1", "k=1", "k=2", "version=1.2.3", "${X}", "$${X}", "$", "${", "a: b", "#", "<<", "*x",
		"password=hunter2", "pass=$", "u:$apr1$abcdefgh$ij", "db://u:p$@h", "line\nbreak", "\r",
	}))
	name := rapid.OneOf(rapid.SampledFrom([]string{"web", "Web", "web-sidecar-proxy", "a/b c", "100%", "сервис", "${X}"}), rapid.StringN(1, 4, -1))
	instances := make([]*catalog.Instance, rapid.IntRange(0, 12).Draw(t, "instances"))
	for n := range instances {
		instances[n] = &catalog.Instance{
			Node: fmt.Sprint("n", n), ID: "id", Service: name.Draw(t, "name"), Port: rapid.IntRange(0, 2).Draw(t, "port"),
			Tags: rapid.SliceOfN(text, 0, 3).Draw(t, "tags"), Meta: rapid.MapOfN(rapid.SampledFrom([]string{"team", "token", "1", "null"}), text, 0, 2).Draw(t, "meta"),
		}
	}
	return instances
}

func describedSpec(t *rapid.T, snapshot *catalog.Snapshot) *spec.Set {
	var text bytes.Buffer
	if err := native.Describe(&text, snapshot, secret.NewKeeper().Masker()); err != nil || strings.Contains(text.String(), "hunter2") {
		t.Fatalf("%v\n%s", err, &text)
	}
	t.Log(text.String())
	return audittest.SpecFile(t, text.String())
}

func TestAnyCatalogScansCleanAgainstItsOwnInit(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		snapshot := catalogtest.New(anyCatalog(t)...)
		settings := audit.Settings{Rules: map[string]audit.RuleSettings{}}
		for _, rule := range rules.All {
			settings.Rules[rule.ID] = audit.RuleSettings{Off: !audittest.IsAboutSpecs(rule)}
		}
		expectFindings(t, audittest.Run(audittest.Input{Specs: describedSpec(t, snapshot), Snapshot: snapshot, Settings: settings, Now: driftNow}))
	})
}

func TestReevaluatingEqualsAFreshAudit(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		snapshot := catalogtest.New(anyCatalog(t)...)
		in := audittest.Input{Specs: describedSpec(t, snapshot), Snapshot: snapshot, Now: driftNow}
		auditor := in.Auditor()
		for range 3 {
			in.Step(auditor, in.Evidence())
			in.Snapshot = in.Snapshot.Clone()
			for key, instances := range catalogtest.New(anyCatalog(t)...).Services {
				in.Snapshot.Services[key] = instances
			}
			again, _ := in.Step(auditor, in.Evidence())
			if diff := cmp.Diff(briefly(audittest.Run(in).Findings), briefly(again.Findings)); diff != "" {
				t.Fatal(diff)
			}
		}
	})
}
