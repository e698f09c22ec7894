package engine_test

import (
	"context"
	"errors"
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

// A new source takes a declaration, a rule that reads it, and a row in the table of sources. The rest follows.
func TestAToySource(t *testing.T) {
	type denyList map[string]bool
	denied := evidence.NewSource("deny list", func(*denyList, *catalog.Snapshot) func(*finding.Finding) string {
		return func(*finding.Finding) string { return "" }
	})
	rule := &audit.Rule{ID: "denied", Severity: finding.Warning, Needs: []evidence.Kind{denied}, Check: func(in *audit.Input) (result audit.Result) {
		list := denied.In(in.Evidence).Value
		for _, s := range in.Services {
			if list != nil && (*list)[s.Name] {
				result.Add(in.About(s.Instances...))
			}
		}
		return result
	}}
	list, failure := &denyList{"web": true}, error(nil)
	row := engine.Polled(denied, minute, func(context.Context) (*denyList, error) { return list, failure })

	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Rules, a.Sources = []*audit.Rule{rule}, []engine.Source{row}
		a.Cluster.Put(instance("web"))
		lists(t, scan(t, a), "denied web")
		list, failure = nil, errors.New("refused")
		lists(t, scan(t, a), "denied web (unchecked)")
		list, failure = &denyList{}, nil
		testenv.Same(t, enginetest.Brief(scan(t, a).Resolved), []string{"denied web"})
	})
}
