package nomad

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// evaluation is the scheduler's account of one try to place a job.
type evaluation struct {
	Status         string
	CreateIndex    uint64
	FailedTGAllocs map[string]*api.AllocationMetric
}

// askWhyUnplaced reads the evaluations of the groups that have fewer allocations than they want.
func (r *reading) askWhyUnplaced(ctx context.Context, short []*workload.Group) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxConnections)
	for _, ofJob := range group.InOrder(short, func(g *workload.Group) *spec.Job { return g.Job }) {
		job := ofJob[0].Job
		reads.Go(func() error {
			path := "/v1/job/" + url.PathEscape(job.Name) + "/evaluations"
			evaluations, err := get[[]evaluation](ctx, r.client, path, api.QueryOptions{Namespace: job.Namespace})
			if err != nil && !isRefusal(err) {
				return err
			}
			for _, g := range ofJob {
				g.Unplaced = cmp.Or(whyUnplaced(evaluations, g.Name), g.Unplaced)
			}
			return nil
		})
	}
	return reads.Wait()
}

// whyUnplaced gives the latest reason, as long as an evaluation is blocked: that is how Nomad waits for room.
func whyUnplaced(evaluations []evaluation, groupName string) string {
	if !slices.ContainsFunc(evaluations, func(e evaluation) bool { return e.Status == api.EvalStatusBlocked }) {
		return ""
	}
	slices.SortFunc(evaluations, func(a, b evaluation) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
	for _, e := range evaluations {
		if len(e.FailedTGAllocs) > 0 {
			return describeFailure(e.FailedTGAllocs[groupName])
		}
	}
	return ""
}

// describeFailure puts in one line what nomad job status lists under "Placement Failure". The metric may be nil.
func describeFailure(metric *api.AllocationMetric) string {
	if metric == nil {
		return ""
	}
	var reasons []string
	add := func(nodesBy map[string]int, format string) {
		for _, name := range slices.Sorted(maps.Keys(nodesBy)) {
			reasons = append(reasons, fmt.Sprintf(format, name, phrase.Count(nodesBy[name], "node")))
		}
	}
	add(metric.ConstraintFiltered, "the constraint %q excludes %s")
	add(metric.DimensionExhausted, "%q is used up on %s")
	for _, quota := range metric.QuotaExhausted {
		reasons = append(reasons, fmt.Sprintf("the quota limit %q is reached", quota))
	}
	if metric.NodesEvaluated == 0 {
		reasons = append(reasons, "no node is eligible in its datacenters and node pool")
	}
	return cmp.Or(strings.Join(reasons, ", "), "no node fits")
}
