package audit

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/catalogtest"
)

// benchCatalog holds 100,000 instances of 5,000 services on 2,500 nodes, with 30 tags each.
func benchCatalog(shared bool) *catalog.Snapshot {
	var instances []*catalog.Instance
	for s := range 5000 {
		name, meta := fmt.Sprint("service-", s), map[string]string{"external-source": "nomad", "team": "shop"}
		tags := []string{"traefik.enable=true", "traefik.http.routers." + name + ".rule=Host(`" + name + "`)"}
		for len(tags) < 30 {
			tags = append(tags, fmt.Sprint("label-", len(tags), "=some-value"))
		}
		for n := s * 20; n < (s+1)*20; n++ {
			i := &catalog.Instance{
				Node: fmt.Sprint("node-", n%2500), Service: name, ID: fmt.Sprint(name, "-", n), Tags: tags, Meta: meta,
				Address: fmt.Sprintf("10.0.%d.%d", n%2500/250, n%250+1), Port: 20000 + n/2500,
			}
			if !shared {
				i.Tags, i.Meta = append(slices.Clone(tags), i.ID), maps.Clone(meta)
			}
			instances = append(instances, i)
		}
	}
	return catalogtest.New(instances...)
}

func BenchmarkRulesWithoutSpecs(b *testing.B) {
	run := func(name string, rules []Rule, in Input) {
		b.Run(name, func(b *testing.B) {
			p := newPass(in)
			p.bind(nil)
			b.ReportAllocs()
			for b.Loop() {
				p.changes, p.result.Unchecked = nil, nil
				for _, rule := range rules {
					if rule.whole != nil {
						rule.whole(p, RuleSettings{Threshold: rule.Threshold, Window: rule.Window})
						continue
					}
					for _, s := range p.services {
						rule.eachService(p, s)
					}
				}
				p.summariseChurn()
			}
		})
	}
	all, in := slices.Concat(churnRules, catalogRules), Input{Snapshot: benchCatalog(true), Now: catalogtest.Time}
	run("shared tags", all, in)
	run("own tags", all, Input{Snapshot: benchCatalog(false), Now: in.Now})

	in.Memory.Looks = []finding.Look{{From: in.Now.Add(-time.Hour), To: in.Now}}
	for n := range 10_000 {
		i := in.Snapshot.Services[catalog.ServiceKey{Scope: catalogtest.Scope, Name: fmt.Sprint("service-", n%5000)}][n%7]
		in.Memory.Changes = append(in.Memory.Changes, catalog.Change{
			Time: in.Now.Add(time.Duration(n-10_000) * 100 * time.Millisecond), Type: catalog.Recreated, Scope: i.Scope, Service: i.Service, Node: i.Node, ID: i.ID,
		})
	}
	run("10000 changes", all, in)
}
