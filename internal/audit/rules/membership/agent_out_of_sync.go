package membership

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/churn"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/audit/rules/health"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// AgentOutOfSync is the rule agent-out-of-sync.
var AgentOutOfSync = &audit.Rule{
	ID: agentOutOfSyncID, Severity: finding.Warning,
	Announced: "after the hold; without a watch, at the second scan that finds it",
	Summary:   "An agent's own services or check states keep differing from the catalog's",
	Explanation: `Fires when an agent and the catalog have differed for 12 seconds on a service: it is on one side only, or has other tags, another port or another status. The catalog then offers what has gone or is failing, and never learns of what is new. A scan without a watch cannot tell that from a write on its way, so it gives info, and the next scan a warning.

It covers the default namespace of the agent in use and of those under consul.agents. An agent that has no checks must allow agent:read, since nothing else gives its name.

Example: an agent's token is revoked, and a check there fails. The catalog still shows it as passing. That is a warning on the node.

Look in the agent's log for "blocked by ACLs" or "ACL not found", and give the agent a valid token.`,
	Needs: []evidence.Kind{evidence.AgentStates}, Check: findAgentsOutOfSync,
	Explains: audit.Effects{Removals: true, Leftovers: true, Failures: true, Rules: []*audit.Rule{
		drift.TagDrift, drift.TagOrder, drift.FieldDrift, health.ZombieInstance, health.OrphanSidecar,
	}},
}

const (
	agentOutOfSyncID = "agent-out-of-sync"
	// syncTime is far more than an agent takes to write a change, or to make its first full sync.
	syncTime = 12 * time.Second
	// fullSyncTime is the longest between two full syncs of an agent, in a cluster of 8,000 nodes.
	fullSyncTime = 15 * time.Minute
)

// The ways in which an instance can differ, each as the start of a clause.
const (
	onlyInAgent   = "the catalog lacks"
	onlyInCatalog = "the agent no longer has"
	otherHealth   = "the catalog has an old status for"
	otherFields   = "the catalog has old tags or an old port for"
)

// difference is one instance on which an agent and the catalog disagree.
type difference struct {
	history.Key
	how string
}

func findAgentsOutOfSync(in *audit.Input) audit.Result {
	var result audit.Result
	compared := map[catalog.NodeKey]bool{}
	for _, state := range in.AgentStates() {
		why := whyNotComparable(in, &state)
		if why != "" && in.Snapshot.Coverage.ReadAny() {
			result.Note(agentOutOfSyncID+" on "+cmp.Or(state.Node.Name, state.Address), why)
		}
		if why != "" || compared[state.Node] {
			continue
		}
		compared[state.Node] = true
		judgeAgent(in, &state, &result)
	}
	for _, open := range in.Open {
		if !compared[open.Scope.Node(open.Node)] {
			result.NotChecked(open, "its agent could not be compared with the catalog")
		}
	}
	if len(compared) == 0 {
		result.Skipped = "no agent could be compared with the catalog"
	} else if others := in.CountAgents() - len(compared); others > 0 {
		result.Note(agentOutOfSyncID+" on "+phrase.Count(others, "other agent"), "they are not under consul.agents in the config")
	}
	return result
}

func whyNotComparable(in *audit.Input, state *catalog.AgentState) string {
	scope := defaultNamespaceOf(state)
	switch {
	case state.Unavailable != "":
		return state.Unavailable
	case !in.Snapshot.Coverage.Read(scope) || in.Snapshot.Coverage.Site(scope).Visibility == catalog.Partial:
		return "its part of the catalog was not read"
	case in.Snapshot.Nodes[state.Node] == nil && !in.Snapshot.Coverage.SeesAll(scope):
		return "ACLs may hide its node"
	}
	return ""
}

func defaultNamespaceOf(state *catalog.AgentState) catalog.Scope {
	scope := state.Node.Scope()
	scope.Namespace = catalog.Default
	return scope
}

func judgeAgent(in *audit.Input, state *catalog.AgentState, result *audit.Result) {
	all := differences(in, state)
	current := slices.DeleteFunc(slices.Clone(all), func(d difference) bool { return d.isOvertaken(in) })
	if len(current) == 0 {
		if len(all) > 0 {
			earlier := in.Earlier(finding.Finding{Scope: state.Node.Scope(), Node: state.Node.Name})
			result.NotChecked(earlier, "the agent and the catalog differ in something new")
		}
		return
	}
	meanwhile := finding.LeftPending
	if readOnce := in.Evidence.Of(evidence.AgentStates).ReadAt.Sub(state.FirstRead) < audit.SameMoment; readOnce {
		meanwhile = finding.ShownAsInfo
	}
	f := outOfSync(state, current)
	f.Affected = affectedBy(in, current)
	for _, d := range current {
		f.MustLast(d.symptom(in), meanwhile)
	}
	result.Add(f)
}

// symptom is a new one after each write to the catalog, which shows that the agent still gets through.
func (d difference) symptom(in *audit.Input) finding.Symptom {
	what := d.how
	for _, c := range d.changesSince(in, time.Time{}) {
		what += " " + c.Time.Format(time.RFC3339Nano)
	}
	return finding.Symptom{Instance: finding.Instance{Node: d.Node, ID: d.ID}, What: what, MustLast: syncTime}
}

// isOvertaken reports whether the catalog was seen to change after the agent was read, whose answer is then the stale one.
func (d difference) isOvertaken(in *audit.Input) bool {
	return slices.ContainsFunc(d.changesSince(in, in.Evidence.Of(evidence.AgentStates).ReadAt), history.SeenLive)
}

// changesSince gives the instance's last write and its last change of health, if they came after a time.
func (d difference) changesSince(in *audit.Input, since time.Time) (changes []*catalog.Change) {
	for _, t := range []*history.Timeline{in.History().ByKey[d.Key], in.History().Health[d.Key]} {
		if t != nil && t.Last().Time.After(since) {
			changes = append(changes, t.Last())
		}
	}
	return changes
}

// differences is sorted by ID.
func differences(in *audit.Input, state *catalog.AgentState) []difference {
	scope := defaultNamespaceOf(state)
	var found []difference
	add := func(service, id, how string) {
		key := history.Key{ServiceKey: catalog.ServiceKey{Scope: scope, Name: service}, Node: state.Node.Name, ID: id}
		found = append(found, difference{key, how})
	}
	unmatched := maps.Clone(state.Services)
	for _, i := range in.InstancesOn(state.Node) {
		own, known := state.Services[i.ID]
		switch {
		case i.Scope != scope:
			continue
		case !known && !i.IsConsulServer() && !churn.IsDoomed(in.Facts, i) && !camePastTheAgent(in, state, i):
			add(i.Service, i.ID, onlyInCatalog)
		case !known:
		case own.Health != i.Health():
			add(i.Service, i.ID, otherHealth)
		case !i.Translated && own.Port != i.Port, !own.TagOverride && !slices.Equal(own.Tags, i.Tags):
			add(i.Service, i.ID, otherFields)
		}
		delete(unmatched, i.ID)
	}
	for id, own := range unmatched {
		add(own.Name, id, onlyInAgent)
	}
	slices.SortFunc(found, func(a, b difference) int { return strings.Compare(a.ID, b.ID) })
	return found
}

// camePastTheAgent reports an instance that arrived while the agent was being read, and that the agent never had.
// The agent removes such a one at its next full sync.
func camePastTheAgent(in *audit.Input, state *catalog.AgentState, i *catalog.Instance) bool {
	t := in.History().ByKey[history.InstanceKey(i)]
	return t != nil && state.RemovedAt[i.ID].IsZero() && slices.ContainsFunc(t.Changes, func(c *catalog.Change) bool {
		return c.Type == catalog.Registered && c.Time.After(state.FirstRead) && in.Now.Sub(c.Time) < fullSyncTime
	})
}

func outOfSync(state *catalog.AgentState, all []difference) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterAgent, Count: len(all)}}
	f.MoveToNode(state.Node)
	f.RestsOn(evidence.AgentStates)
	for _, d := range all[:min(len(all), finding.MaxInstances)] {
		f.Instances = append(f.Instances, finding.Instance{Node: d.Node, ID: d.ID})
		f.AlsoAbout(d.ServiceKey)
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: state.Node, ID: d.ID})
		if d.how == onlyInAgent {
			f.AccountsFor = append(f.AccountsFor, audit.Target{Service: d.Name})
		}
	}
	var clauses []string
	for _, same := range group.InOrder(all, func(d difference) string { return d.how }) {
		var names []string
		for _, d := range same {
			names = append(names, d.Name)
		}
		clauses = append(clauses, fmt.Sprintf("%s %s", same[0].how, phrase.Names(names)))
	}
	f.Message = "the agent and the catalog differ: " + strings.Join(clauses, ", and ")
	f.Advice = audit.SyncAdvice
	return f
}

// affectedBy lists the services that differ. One is down if all that Consul would hand out of it is unknown to the agent.
func affectedBy(in *audit.Input, all []difference) []finding.Affected {
	var affected []finding.Affected
	for _, same := range group.InOrder(all, func(d difference) catalog.ServiceKey { return d.ServiceKey }) {
		key := same[0].ServiceKey
		works := func(i *catalog.Instance) bool {
			return in.InService(i) && !slices.Contains(same, difference{history.InstanceKey(i), onlyInCatalog})
		}
		isWanted := slices.ContainsFunc(same, func(d difference) bool { return d.how == onlyInAgent })
		isDown := isWanted && !slices.ContainsFunc(in.Snapshot.Services[key], works)
		affected = append(affected, finding.Affected{Scope: key.Scope, Service: key.Name, Down: isDown})
	}
	return affected
}
