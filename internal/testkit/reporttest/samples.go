// Package reporttest makes sample Results for the tests of reports and of the server.
package reporttest

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Now is the time of every sample.
var Now = time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)

// Scope is where the samples' services live, unless they say otherwise.
var Scope = catalog.Scope{Datacenter: "dc1", Partition: catalog.Default, Namespace: catalog.Default}

// Clean is a complete audit that found nothing.
func Clean() *finding.Result {
	return &finding.Result{
		Schema: finding.Schema, Complete: true, Time: Now, ViewTime: Now,
		Consul: "http://127.0.0.1:8500", Datacenters: []string{"dc1"},
		Summary:   finding.Summary{Services: 12, Instances: 40, Nodes: 5},
		Checked:   []string{"drift against 3 spec files", "catalog faults"},
		Unchecked: []finding.Unchecked{{What: "churn", Why: "first scan, and no --watch"}},
	}
}

// Incomplete is an audit that has lost sight of Consul and found nothing in its old view.
func Incomplete() *finding.Result {
	r := Clean()
	r.ViewTime, r.Checked = Now.Add(-17*time.Minute), nil
	r.Fail("datacenter dc1", "dial tcp 127.0.0.1:8500: connect: connection refused")
	return r
}

func tags(items ...string) catalog.Value { return catalog.List(items) }

// Typical has a little of everything.
func Typical() *finding.Result {
	many := make([]string, 30)
	for i := range many {
		many[i] = fmt.Sprintf("feature-%02d", i)
	}
	many[4] = "traefik.http.routers.shop.rule=Host(`shop.example.com`) && PathPrefix(`/api/v2`)"
	drifted := slices.Delete(slices.Clone(many), 20, 21)
	drifted[4] = "traefik.http.routers.shop.rule=Host(`shop.example.com`) && PathPrefix(`/api/v1`)"
	instances := []finding.Instance{{Node: "n1", ID: "web-1"}, {Node: "n2", ID: "web-2"}}

	r := Clean()
	r.Checked = append(r.Checked, "churn over 1 h")
	r.Unchecked = []finding.Unchecked{{What: "silent rewrites", Why: "the token lacks agent:read"}}
	r.Notices = []string{"the waiver at auditor.yaml:12 expired on 2026-12-01"}
	r.Findings = finish([]finding.Finding{{
		Rule: "flapping", Severity: finding.Error, Service: "cart", Count: 14, Status: finding.StatusNew, Writer: catalog.WriterTerraform,
		Instances: []finding.Instance{{Node: "n3", ID: "cart-1"}}, Cause: "anti-entropy against a catalog writer",
		Message: "Removed and registered again at least 14 times in 1 h, about every 4 min.",
		Advice:  "Register it on a node that runs no agent.",
	}, {
		Rule: "tag-drift", Severity: finding.Error, Service: "gateway", Field: "tags", Count: 1, Status: finding.StatusOngoing,
		Expected: tags(many...), Actual: tags(append(drifted, "debug")...), Writer: catalog.WriterNomad,
		Instances: []finding.Instance{{Node: "n4", ID: "_nomad-task-6f1c2a7e-0b1d-4c55-9d0e-3a8f5b7c9e21-group-gateway-gateway-http"}},
		Source:    finding.Source{File: "jobs/gateway.nomad.hcl", Line: 18},
		Message:   "The tags differ on 1 of 3 instances.", Advice: "Run the job again, or change its file.",
	}, {
		Rule: "tag-order", Severity: finding.Warning, Service: "web", Field: "tags", Count: 2, Status: finding.StatusOngoing,
		Expected: tags("http", "v2", "zone=${any}"), Actual: tags("v2", "http", "zone=a"), Writer: catalog.WriterAgent,
		Instances: instances, Source: finding.Source{File: "specs/web.yaml", Line: 4},
		Message: "The tags are in another order on 2 of 3 instances.", Advice: "Register it again, or set tag_order: ignore.",
		Tracking: finding.Tracking{Fitted: map[int]int{2: 2}},
	}, {
		Rule: "meta-drift", Severity: finding.Warning, Service: "billing", Field: "meta.token", Count: 1, Status: finding.StatusNew,
		Scope:    catalog.Scope{Datacenter: "dc1", Partition: catalog.Default, Namespace: "finance"},
		Expected: catalog.Text("<masked:3f9c1a7e>"), Writer: catalog.WriterK8sSync, Source: finding.Source{File: "specs/billing.yaml", Line: 9},
		Message: "A meta key is absent on 1 instance.", Advice: "Add the key, or take it out of the spec.",
	}, {
		Rule: "unexpected-service", Severity: finding.Info, Service: "redis", Status: finding.StatusOngoing, Writer: catalog.WriterAgent,
		Message: "No spec names this service.", Advice: "Add it to a spec.",
	}})
	r.Waived = finish([]finding.Finding{{
		Rule: "meta-drift", Severity: finding.Warning, Service: "legacy-mail", Field: "meta.owner",
		Message: "A meta value differs on 1 instance.", WaivedFor: "moving to Nomad",
	}})
	r.Resolved = finish([]finding.Finding{{
		Rule: "field-drift", Severity: finding.Error, Service: "search", Field: "port", Status: finding.StatusResolved, ResolvedAt: Now,
		Expected: catalog.Number(9200), Actual: catalog.Number(9201), Message: "The port differs on 1 instance.",
	}})
	r.ChangesSince, r.Changes = Now.Add(-time.Hour), typicalChanges()
	r.Noisiest = []finding.Noise{{Scope: Scope, Service: "cart", Changes: 28}, {Scope: Scope, Service: "web", Changes: 2}}
	return r
}

func typicalChanges() []catalog.Change {
	changes := []catalog.Change{catalog.NewGap(Scope, Now.Add(-time.Hour), Now.Add(-57*time.Minute), "Consul was away")}
	for i := range 14 {
		c := catalog.Change{
			Time: Now.Add(time.Duration(4*i-55) * time.Minute), Type: catalog.Deregistered, Scope: Scope,
			Service: "cart", Node: "n3", ID: "cart-1", Writer: catalog.WriterTerraform, Mechanism: catalog.AntiEntropy,
		}
		changes = append(changes, c)
		c.Time, c.Type, c.Mechanism = c.Time.Add(20*time.Second), catalog.Registered, ""
		changes = append(changes, c)
	}
	for _, n := range []string{"1", "2"} {
		changes = append(changes, catalog.Change{
			Time: Now.Add(-time.Minute), Since: Now.Add(-2 * time.Minute), Type: catalog.Changed, Scope: Scope,
			Service: "web", Node: "n" + n, ID: "web-" + n, Writer: catalog.WriterAgent,
			Fields: []catalog.FieldChange{{Field: "tags", Before: tags("http", "v2"), After: tags("v2", "http")}},
		})
	}
	return changes
}

func finish(findings []finding.Finding) []finding.Finding {
	for i := range findings {
		f := &findings[i]
		if f.Scope == (catalog.Scope{}) {
			f.Scope = Scope
		}
		if f.ID, f.FirstSeen = f.Identify(), Now; f.Status != finding.StatusNew {
			f.FirstSeen = Now.Add(-3 * time.Hour)
		}
	}
	finding.Sort(findings)
	return findings
}

// Huge has n errors and warnings, on services named service-00000 and up, and three changes for each.
func Huge(n int) *finding.Result {
	r := Typical()
	models, history := r.Findings[:4], r.Changes[1:]
	r.Summary = finding.Summary{Services: n, Instances: 10 * n, Nodes: n / 4}
	r.Findings, r.Changes, r.Noisiest = nil, nil, nil
	name := func(i int) string { return fmt.Sprintf("service-%05d", i) }
	for i := range n {
		f := models[i%len(models)]
		f.Service = name(i)
		r.Findings = append(r.Findings, f)
	}
	r.Findings = finish(r.Findings)
	counts := map[string]int{}
	for i := range 3 * n {
		c := history[i%len(history)]
		share := float64(i) / float64(3*n)
		c.Time, c.Since = r.ChangesSince.Add(time.Duration(share*share*float64(time.Hour))), time.Time{}
		c.Service = name(i * i % (i%n + 7) % n)
		r.Changes = append(r.Changes, c)
		counts[c.Service]++
	}
	for i := range min(n, 10) {
		r.Noisiest = append(r.Noisiest, finding.Noise{Scope: Scope, Service: name(i), Changes: counts[name(i)]})
	}
	slices.SortStableFunc(r.Noisiest, func(a, b finding.Noise) int { return b.Changes - a.Changes })
	return r
}

// Saturated has the text in every place where a Result can hold text from outside.
func Saturated(text string) *finding.Result {
	scope := catalog.Scope{Datacenter: text, Partition: text, Namespace: text}
	f := finding.Finding{
		Rule: "tag-drift", Severity: finding.Error, Scope: scope, Service: text, Field: "meta." + text, Count: 1,
		Expected: tags("http"), Actual: tags("http", text), Instances: []finding.Instance{{Node: text, ID: text}},
		Source: finding.Source{File: text, Line: 1}, Writer: catalog.Writer(text), Cause: "cause " + text, Message: text, Advice: text,
	}
	entry, info, waived, resolved := f, f, f, f
	entry.Kind, entry.Expected, entry.Actual = text, catalog.Text(text+text+"a"), catalog.Text(text+text+"b")
	info.Rule, info.Severity = "unexpected-service", finding.Info
	waived.Rule, waived.WaivedFor = "meta-drift", text
	resolved.Rule, resolved.Status, resolved.ResolvedAt = "tag-order", finding.StatusResolved, Now

	r := Clean()
	r.Consul, r.Datacenters, r.Checked, r.Notices = text, []string{text, "dc2"}, []string{text}, []string{text}
	r.Unchecked = []finding.Unchecked{{What: text, Why: text}}
	r.Fail(text, text)
	r.Findings, r.Waived, r.Resolved = finish([]finding.Finding{f, entry, info}), finish([]finding.Finding{waived}), finish([]finding.Finding{resolved})
	r.Noisiest = []finding.Noise{{Scope: scope, Service: text, Changes: 1}}
	r.Changes = []catalog.Change{catalog.NewGap(scope, time.Time{}, Now.Add(-time.Minute), text), {
		Time: Now, Type: catalog.Changed, Scope: scope, Service: text, Node: text, ID: text, Writer: catalog.Writer(text),
		Fields: []catalog.FieldChange{{Field: text, Before: catalog.Text(text), After: tags(text)}},
	}}
	return r
}

// Hostile lists texts that would be markup, a mention, a link or a terminal command if they were not escaped.
func Hostile() []string {
	return []string{
		`</script><script>window.injected=1</script>`, `"><img src=x onerror="window.injected=1">`, `</style></title></svg><!--`,
		"<!channel>", "@here", "a|b", "`", "``x`` ```", "\n```\n# title", "[x](/y)", "![x](/y)", "www.example.com", "a@example.com",
		"**b** _i_ ~~s~~", "#12", ":tada:", "1. one", "- item", "&amp;", `\`, `"a" @here "b`, "javascript:x",
		"\x1b[2J\x1b]0;title\a", "\u009b31m", "a\rb\bc\td\x00\x7f", "\u202egnp.exe\u2066", "\xff\xfe",
	}
}
