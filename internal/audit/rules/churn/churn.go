// Package churn holds the rules on changes that keep happening, and on their known causes.
package churn

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// By default, churn is this many events in this time.
const (
	churnThreshold = 3
	churnWindow    = time.Hour
)

const (
	topic        = "churn"
	watchOrScans = "--watch, serve or earlier scans"
)

// inMaintenance reports whether an operator has taken the instance, or its node, out of service.
func inMaintenance(in *audit.Input, t *history.Timeline) bool {
	if i := in.Snapshot.Find(t.ServiceKey, t.Node, t.ID); i != nil {
		return in.Snapshot.Health(i) == catalog.Maintenance
	}
	return in.Snapshot.Nodes[t.Last().NodeKey()].Health() == catalog.Maintenance
}

// dropInMaintenance keeps maintenance, during which nothing is counted, from passing for a repair.
func dropInMaintenance(in *audit.Input, result *audit.Result) {
	for _, open := range in.Open {
		isInService := func(named finding.Instance) bool {
			node := in.Snapshot.Nodes[open.Scope.Node(named.Node)]
			i := in.Snapshot.Find(open.ServiceKey(), named.Node, named.ID)
			instanceIsOut := i != nil && in.Snapshot.Health(i) == catalog.Maintenance
			return node.Health() != catalog.Maintenance && !instanceIsOut
		}
		if len(open.Instances) > 0 && !slices.ContainsFunc(open.Instances, isInService) {
			result.Drop(open, "its instances were put in maintenance")
		}
	}
}
