package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/workload"
)

// checkReset is how long after its agent has come back a check may be seen to start afresh.
const checkReset = 15 * time.Second

// symptomOf says what keeps an instance out of service, and how long that may last while all is well.
func symptomOf(in *audit.Input, i *catalog.Instance) finding.Symptom {
	symptom := finding.Symptom{Instance: finding.Instance{Node: i.Node, ID: i.ID}, What: fmt.Sprint("its node's check since ", i.Create)}
	if i.Health() == catalog.Critical {
		symptom.What = fmt.Sprint("its own check since ", i.Create)
	}
	tie := in.Workload.Of(i)
	switch {
	case in.Snapshot.Nodes[i.NodeKey()].AgentFailed():
	case hasJustRejoined(in, i.NodeKey()):
		symptom.MustLast = audit.StartUp
	case isStarting(in, i):
		symptom.MustLast = audit.StartUp
		symptom.Began = startOf(in, i, tie)
	case isNewAndHasNotPassed(in, tie):
		symptom.MustLast = audit.StartUp
		symptom.Began = tie.Replica.Created
	case tie.IsEnding(), tie == nil && mayBeTerminating(in, i):
		symptom.MustLast = history.PodTermination
	}
	return symptom
}

// allowForBlip gives a moment to a check that was just seen to fail. An agent that was killed restores its checks as critical.
func allowForBlip(in *audit.Input, i *catalog.Instance, symptom finding.Symptom) finding.Symptom {
	health := in.History().Health[history.InstanceKey(i)]
	if symptom.MustLast == 0 && health != nil && history.SeenLive(health.Last()) {
		symptom.MustLast, symptom.Began = checkReset, health.Last().Time
	}
	return symptom
}

// startOf is when a new instance was first seen critical or, if that is earlier, when its scheduler last started it.
func startOf(in *audit.Input, i *catalog.Instance, tie *workload.Tie) time.Time {
	seen := in.Past.Critical[i.Key()].Since
	if tie == nil || tie.Replica == nil || arrivalOf(in, i) != nil {
		return seen
	}
	started := slices.MaxFunc([]time.Time{tie.Replica.Created, tie.Replica.LastRestart}, time.Time.Compare)
	// An old replica has new checks after its agent has restarted, and says nothing of when.
	if isRecent := in.Now.Sub(started) < time.Hour; isRecent && started.Before(cmp.Or(seen, in.Now)) {
		return started
	}
	return seen
}

// isStarting reports a new instance, or one with new checks, that has not passed them yet.
func isStarting(in *audit.Input, i *catalog.Instance) bool {
	arrival := arrivalOf(in, i)
	// An agent, and consul-k8s, write a check again as soon as it passes.
	isKeptUp := in.Snapshot.Nodes[i.NodeKey()].HasAgent() || in.Snapshot.Writer(i) == catalog.WriterK8sInject
	hasFailed := func(c catalog.Check) bool { return c.Status == catalog.Critical && !c.NeverPassed }
	hasOnlyNewChecks := i.Health() == catalog.Critical && !slices.ContainsFunc(i.Checks, hasFailed)
	switch {
	case arrival == nil:
		return isKeptUp && hasOnlyNewChecks
	case hasOnlyNewChecks:
		return true
	case isKeptUp && !history.SeenLive(arrival):
		return false
	}
	health := in.History().Health[history.InstanceKey(i)]
	changedSince := health != nil && health.Last().Time.After(arrival.Time)
	return arrival.Health == catalog.Critical && !changedSince
}

// isNewAndHasNotPassed goes by the scheduler's word, for a check that has been written while its replica starts.
func isNewAndHasNotPassed(in *audit.Input, tie *workload.Tie) bool {
	if tie == nil || tie.Replica == nil || tie.Fault != "" || !tie.Replica.IsOnItsFirstRun() {
		return false
	}
	return in.History().Health[history.InstanceKey(tie.Instance)] == nil && in.Now.Sub(tie.Replica.Created) < audit.StartUp
}

// hasJustRejoined reports a node whose agent was seen to leave or to come back lately.
// An agent that starts sets its checks back to critical.
func hasJustRejoined(in *audit.Input, node catalog.NodeKey) bool {
	if in.Now.Sub(in.Past.AgentsBack[node]) < checkReset {
		return true
	}
	t := in.History().ByKey[history.NodeKey(node)]
	return t != nil && slices.ContainsFunc(t.From(in.Now.Add(-audit.StartUp)), func(c *catalog.Change) bool {
		hasLeft := c.Type == catalog.Deregistered || c.Type == catalog.Recreated
		return hasLeft && history.SeenLive(c)
	})
}

func arrivalOf(in *audit.Input, i *catalog.Instance) *catalog.Change {
	if t := in.History().ByKey[history.InstanceKey(i)]; t != nil {
		for _, c := range slices.Backward(t.Changes) {
			if c.Type != catalog.Changed {
				return c
			}
		}
	}
	return nil
}

// mayBeTerminating reports a pod that was seen to go critical, as consul-k8s makes one that is shutting down.
func mayBeTerminating(in *audit.Input, i *catalog.Instance) bool {
	health := in.History().Health[history.InstanceKey(i)]
	return health != nil && in.Snapshot.Writer(i) == catalog.WriterK8sInject && history.SeenLive(health.Last())
}
