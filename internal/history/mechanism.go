package history

import (
	"slices"

	"consul-auditor/internal/catalog"
)

var mechanismOfLabel = map[Label]catalog.Mechanism{
	Deploy: catalog.ReplacedByDeploy, Failure: catalog.ReplacedAfterFailure, Drain: catalog.ReplacedInDrain,
	Restart: catalog.ReplacedInRestart, Unknown: catalog.Replaced,
}

// MarkMechanisms adds to each removal what the changes around it tell: that it went with its node, or what replaced it.
// The changes are oldest first, with those of health.
func MarkMechanisms(changes []catalog.Change) {
	if !slices.ContainsFunc(changes, func(c catalog.Change) bool { return c.Type == catalog.Deregistered }) {
		return
	}
	x := indexOf(changes)
	for at := range changes {
		c := &changes[at]
		if c.Mechanism != "" && c.Mechanism != catalog.AntiEntropy && x.wentWithItsNode(c) {
			c.Mechanism = catalog.NodeLeft
		}
	}
	for service := range x.ByService {
		for _, r := range x.Replacements(service) {
			if removal := r.Old.Removal(); isOrderly(removal.Mechanism) {
				removal.Mechanism = mechanismOfLabel[r.Label]
			}
		}
	}
}

// UnmarkReplacements lets removals be paired afresh, with more of the changes around them.
func UnmarkReplacements(changes []catalog.Change) {
	for at := range changes {
		switch c := &changes[at]; {
		case c.Mechanism == "", !isOrderly(c.Mechanism):
		case c.Health == catalog.Critical:
			c.Mechanism = catalog.WhileCritical
		default:
			c.Mechanism = catalog.WhilePassing
		}
	}
}

// isOrderly is false where Consul itself removed the instance. That says more than what replaced it.
func isOrderly(m catalog.Mechanism) bool {
	return m != catalog.Reaped && m != catalog.NodeLeft && m != catalog.AntiEntropy
}
