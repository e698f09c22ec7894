package rules_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func webDefaults(fields string) string {
	return `{` + fields + ` "Kind": "service-defaults", "Name": "web"}`
}

// entryOutcome lists findings as "RULE FIELD", and what was not judged as "unchecked" or "failed".
func entryOutcome(specs *spec.Set, snapshot *catalog.Snapshot) (outcome []string) {
	result := audittest.Run(audittest.Input{Specs: specs, Snapshot: snapshot})
	for _, f := range result.Findings {
		if f.Severity > finding.Info {
			outcome = append(outcome, strings.TrimSpace(f.Rule+" "+f.Field))
		}
	}
	for _, u := range result.Unchecked {
		if strings.Contains(u.What, "config entry spec") || strings.Contains(u.What, "expected node") {
			outcome = append(outcome, map[bool]string{false: "unchecked", true: "failed"}[u.Failure])
		}
	}
	return outcome
}

func TestEntryRules(t *testing.T) {
	const http, grpc, shop, other = `"Protocol": "http",`, `"Protocol": "grpc",`, `"Namespace": "shop",`, `"Namespace": "other",`
	const all = `"Namespace": "*",`
	enterprise := func(z *catalog.Site) { z.Enterprise = true }
	only := func(namespace string) func(*catalog.Site) {
		return func(z *catalog.Site) { z.Enterprise, z.Namespaces = true, []string{namespace} }
	}
	visibility := func(v catalog.Visibility) func(*catalog.Site) {
		return func(z *catalog.Site) { z.Visibility, z.Why = v, "why" }
	}
	unreadKind := func(z *catalog.Site) { z.EntryKinds, z.EntriesWhy = nil, "Consul answered 500" }
	hiddenKind := func(z *catalog.Site) { z.EntryKinds, z.EntriesWhy, z.EntriesHidden = nil, "ACLs hide them", true }
	for name, c := range map[string]struct {
		specs, live []string
		site        func(*catalog.Site)
		want        []string
	}{
		"matches":                  {specs: []string{http}, live: []string{http}},
		"differs":                  {specs: []string{http}, live: []string{grpc}, want: []string{"config-entry-drift Protocol"}},
		"absent":                   {specs: []string{http, http}, want: []string{"config-entry-missing"}},
		"kind unread":              {specs: []string{http}, site: unreadKind, want: []string{"failed"}},
		"kind unread, seen before": {specs: []string{http}, live: []string{http}, site: unreadKind, want: []string{"failed"}},
		"kind hidden":              {specs: []string{http}, site: hiddenKind, want: []string{"view-incomplete", "failed"}},
		"zone unread":              {specs: []string{http}, live: []string{grpc}, site: visibility(catalog.Unread)},
		"filtered":                 {specs: []string{http}, site: visibility(catalog.Filtered), want: []string{"view-incomplete", "failed"}},
		"unverifiable":             {specs: []string{http}, site: visibility(catalog.Unverifiable), want: []string{"view-incomplete", "failed"}},
		"unverifiable but there":   {specs: []string{http}, live: []string{http}, site: visibility(catalog.Unverifiable)},
		"outside the scan":         {specs: []string{shop}, site: only("other"), want: []string{"unchecked"}},
		"default not scanned":      {specs: []string{http}, site: only("other"), want: []string{"unchecked"}},
		"all namespaces, absent":   {specs: []string{all}, live: []string{other}, want: []string{"config-entry-missing"}},
		"all namespaces, flipped":  {specs: []string{all + http}, live: []string{http, all + grpc}, want: []string{"config-entry-drift Protocol"}},
		"all namespaces, unread":   {specs: []string{all}, site: only("other"), want: []string{"unchecked"}},
		"all is the only one":      {specs: []string{all + http}, live: []string{http}},
		"all is not any":           {specs: []string{http}, live: []string{all + http}, want: []string{"config-entry-missing"}},
		"an exact partition":       {specs: []string{http}, live: []string{grpc, `"Partition": "p",` + http}},
		"no exact partition":       {specs: []string{http}, live: []string{grpc, `"Partition": "p",`}, want: []string{"config-entry-drift Protocol"}},
		"namespace ignored":        {specs: []string{shop}, live: []string{""}, want: []string{"namespace-drift namespace"}},
		"partition ignored":        {specs: []string{`"Partition": "p",`}, live: []string{""}, want: []string{"namespace-drift partition"}},
		"strayed":                  {specs: []string{shop}, live: []string{other}, want: []string{"namespace-drift namespace"}},
		"namesake has an owner":    {specs: []string{shop, other}, live: []string{other}, want: []string{"config-entry-missing"}},
		"any namespace":            {specs: []string{http}, live: []string{other + grpc, shop + http}},
		"default comes first":      {specs: []string{http}, live: []string{grpc, shop + http}, want: []string{"config-entry-drift Protocol"}},
		"two owners":               {specs: []string{http, grpc}, live: []string{grpc}, want: []string{"duplicate-owner owner"}},
		"two owners, neither live": {specs: []string{http, grpc}, live: []string{""}, want: []string{"config-entry-drift Protocol", "duplicate-owner owner"}},
		"two namespaces":           {specs: []string{shop + http, other + grpc}, live: []string{shop + http, other + grpc}, site: enterprise},
	} {
		snapshot, docs := catalogtest.New(), slices.Clone(c.specs)
		for _, fields := range c.live {
			catalogtest.PutEntry(t, snapshot, webDefaults(fields))
		}
		if c.site != nil {
			c.site(&snapshot.Coverage.Sites[0])
		}
		for at, fields := range docs {
			docs[at] = webDefaults(fields)
		}
		if got := entryOutcome(audittest.EntrySpecs(t, docs...), snapshot); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEntryDriftIsShownMasked(t *testing.T) {
	const router = `{"Kind": "service-router", "Name": "web", "Routes": [{"Match": {"HTTP": {"Header": [{"Name": "Authorization", "Exact": %q}]}}}]}`
	snapshot := catalogtest.New()
	catalogtest.PutEntry(t, snapshot, fmt.Sprintf(router, "QZ1"))
	result := audittest.Run(audittest.Input{Specs: audittest.EntrySpecs(t, fmt.Sprintf(router, "QZ2")), Snapshot: snapshot})
	report, err := json.Marshal(result)
	if err != nil || result.Count(finding.Error) != 1 || strings.Contains(string(report), "QZ") ||
		result.Findings[0].Expected.Equal(result.Findings[0].Actual) {
		t.Errorf("%v: %s", err, report)
	}
}

func TestNodeDrift(t *testing.T) {
	snapshot := catalogtest.New()
	key := catalog.NodeKey{Datacenter: "dc1", Partition: catalog.Default, Name: "RDS"}
	snapshot.Nodes[key] = &catalog.Node{NodeKey: key, Address: "a", Meta: map[string]string{"team": "x", "consul-version": "1"}}
	for _, c := range []struct {
		node       spec.Node
		visibility catalog.Visibility
		want       []string
	}{
		{node: spec.Node{Name: "rds", Address: new(spec.Literal("a"))}},
		{node: spec.Node{Name: "rds", Address: new(spec.Literal("b")), Meta: spec.Meta{Closed: true}}, want: []string{"node-drift address", "node-drift meta.team"}},
		{node: spec.Node{Name: "gone"}, want: []string{"node-drift"}},
		{node: spec.Node{Name: "gone"}, visibility: catalog.Unverifiable, want: []string{"view-incomplete", "failed"}},
		{node: spec.Node{Name: "gone", Scope: catalog.Scope{Datacenter: "dc2"}}, want: []string{"unchecked"}},
	} {
		snapshot.Coverage.Sites[0].Visibility = c.visibility
		if got := entryOutcome(&spec.Set{Files: []string{"state"}, Nodes: []*spec.Node{&c.node}}, snapshot); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %q, want %q", c.node, got, c.want)
		}
	}
}

func TestNoWriteIsAdvisedThatConsulWouldRefuse(t *testing.T) {
	specs := audittest.EntrySpecs(t, `{"Kind": "service-router", "Name": "web", "Routes": [{"Destination": {"ServiceSubset": "v2"}}]}`)
	snapshot := catalogtest.New()
	advice := func() string {
		return audittest.Run(audittest.Input{Specs: specs, Snapshot: snapshot}).Findings[0].Advice
	}
	testenv.Contains(t, advice(), `because of "web": no resolver defines its subset "v2"`)
	catalogtest.PutEntry(t, snapshot, `{"Kind": "service-resolver", "Name": "web", "Subsets": {"v2": {}}}`)
	testenv.Contains(t, advice(), "its protocol is tcp")
	catalogtest.PutEntry(t, snapshot, catalogtest.AllHTTP)
	testenv.Contains(t, advice(), "Write the entry in entries.hcl")
}
