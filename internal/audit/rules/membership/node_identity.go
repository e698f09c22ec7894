// Package membership holds the rules that set the catalog against gossip, and against what agents hold themselves.
package membership

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/churn"
	"consul-auditor/internal/audit/rules/health"
	"consul-auditor/internal/audit/rules/hygiene"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
)

// NodeIdentity is the rule node-identity.
var NodeIdentity = &audit.Rule{
	ID: nodeIdentityID, Severity: finding.Error,
	Summary: "The member list and the catalog disagree on who a node is",
	Explanation: `Fires in four cases. A live member has another node ID than the catalog has for its name, so Consul refuses its registrations. Two live members share an ID, so the leader keeps renaming one node. A departed member differs from a live one only in case, so the leader keeps removing the live one. Or a live server has been no Raft peer for 30 seconds, so two clusters of one name may have been joined.

It reads the member list of the agent in use, so other datacenters are not checked. The finding explains the flapping and the missing services that follow.

Example: worker-3 is rebuilt under its old name, with a new node ID, and the catalog keeps the old host's services. That is an error.

Follow the advice for the case. Here, deregister the old node from the catalog.`,
	Needs: []evidence.Kind{evidence.Members}, Check: findWrongIdentities,
	Explains: audit.Effects{Removals: true, Failures: true, Leftovers: true, Rules: []*audit.Rule{
		churn.Flapping, churn.InstanceChurn, churn.DoomedRegistration, health.NodeFailed, hygiene.CaseCollision, AgentOutOfSync,
	}},
}

const nodeIdentityID = "node-identity"

func findWrongIdentities(in *audit.Input) audit.Result {
	var result audit.Result
	list := evidence.Members.In(in.Evidence)
	members := list.Value
	if members == nil {
		result.Skipped = "the member list was not read"
		if list.Err != nil && in.Snapshot.Coverage.ReadAny() {
			result.Note(nodeIdentityID, "the member list could not be read: "+list.Err.Error())
		}
		return result
	}
	for _, site := range in.Snapshot.Coverage.Sites {
		if site.Scope() != members.Site {
			result.Note(nodeIdentityID+" in "+site.Label(), "only the member list of the agent in use is read")
		}
	}
	if !in.Snapshot.Coverage.Read(members.Site) {
		return result
	}
	live := slices.DeleteFunc(slices.Clone(members.List), func(m catalog.Member) bool { return !m.Alive })
	result.Add(sharedIDs(members.Site, live)...)
	result.Add(departedNamesakes(in, members)...)
	result.Add(replacedHosts(in, members.Site, live)...)
	result.Add(joinedClusters(members.Site, live)...)
	for _, open := range in.Open {
		isNamed := func(m catalog.Member) bool { return strings.EqualFold(m.Name, open.Node) }
		if !slices.ContainsFunc(members.List, isNamed) && !in.Snapshot.Coverage.SeesAll(open.Scope) {
			result.NotChecked(open, "ACLs may hide the member")
		}
	}
	return result
}

// aboutNodes starts a finding on the first of some names, which accounts for all of them.
func aboutNodes(site catalog.Scope, field string, names ...string) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterAgent, Field: field, Count: len(names)}}
	f.MoveToNode(site.Node(names[0]))
	f.RestsOn(evidence.Members)
	for _, name := range names {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: site.Node(name)})
	}
	return f
}

func sharedIDs(site catalog.Scope, live []catalog.Member) []audit.Draft {
	var drafts []audit.Draft
	for _, same := range group.InOrder(live, func(m catalog.Member) string { return m.ID }) {
		if len(same) < 2 || same[0].ID == "" {
			continue
		}
		var names []string
		for _, m := range same {
			names = append(names, m.Name)
		}
		slices.Sort(names)
		f := aboutNodes(site, "id", names...)
		f.Message = fmt.Sprintf("the live members %s share the node ID %s, so the catalog holds only one of them at a time",
			phrase.Names(names), same[0].ID)
		f.Advice = "The hosts are often clones of one image. On all but one, stop the agent, delete the node-id file in its data_dir, " +
			"remove any node_id setting and start it again."
		drafts = append(drafts, f)
	}
	return drafts
}

// raftJoinTime is how long the leader may take to add a new server to its peers.
const raftJoinTime = 30 * time.Second

func joinedClusters(site catalog.Scope, live []catalog.Member) []audit.Draft {
	// Which side is the outsider depends on the server that answers, so the site is the subject.
	f := audit.Draft{Finding: finding.Finding{Scope: site, Writer: catalog.WriterAgent, Field: "servers"}}
	var names []string
	for _, m := range live {
		if m.Outsider {
			names = append(names, m.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	f.Count = len(names)
	f.RestsOn(evidence.Members)
	f.Wait = finding.Wait{For: raftJoinTime, Meanwhile: finding.Awaited}
	f.Message = fmt.Sprintf("gossip has %s that the leader's Raft has not, so two clusters may share the datacenter's name and its agents",
		phrase.CountAndName(names, "live server"))
	f.Advice = "Find the agent whose retry_join names both clusters and correct it. Give each cluster a gossip key of its own, and restart the agents."
	return []audit.Draft{f}
}

func departedNamesakes(in *audit.Input, members *catalog.Members) []audit.Draft {
	var drafts []audit.Draft
	for _, same := range group.InOrder(members.List, func(m catalog.Member) string { return strings.ToLower(m.Name) }) {
		live := slices.IndexFunc(same, func(m catalog.Member) bool { return m.Alive })
		departed := slices.IndexFunc(same, func(m catalog.Member) bool { return !m.Alive })
		if live < 0 || departed < 0 {
			continue
		}
		f := aboutNodes(members.Site, "name", same[live].Name, same[departed].Name)
		f.Count = 1
		f.Message = fmt.Sprintf("the member %q has departed and %q is live; the leader takes them for one node, "+
			"and keeps removing it or marking it as failed", same[departed].Name, same[live].Name)
		f.Advice = "Remove the departed member with consul force-leave -prune and its exact name."
		if name := same[departed].Name; len(same) == 2 && audit.FitsInURL(name) && in.HoldsFew(members.Site.Node(same[live].Name)) {
			f.Fix = "consul force-leave -prune -- " + phrase.ShellWord(name)
		}
		drafts = append(drafts, f)
	}
	return drafts
}

func replacedHosts(in *audit.Input, site catalog.Scope, live []catalog.Member) []audit.Draft {
	var drafts []audit.Draft
	for _, m := range live {
		node := in.Snapshot.Nodes[site.Node(m.Name)]
		if node == nil || node.ID == "" || m.ID == "" || strings.EqualFold(node.ID, m.ID) {
			continue
		}
		f := aboutNodes(site, "id", m.Name)
		f.Expected = catalog.Text(m.ID)
		f.Actual = catalog.Text(node.ID)
		f.ValueLabels = [2]string{"member", "catalog"}
		f.Message = "the live agent has another node ID than the catalog, so Consul refuses its registrations and keeps the old host's"
		f.Advice = "Remove the old node with a PUT of its name to /v1/catalog/deregister. The agent then registers itself afresh."
		if in.HoldsFew(node.NodeKey) {
			f.Fix = in.CatalogDeregistration(site, node.Name, "")
		}
		drafts = append(drafts, f)
	}
	return drafts
}
