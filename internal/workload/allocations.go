package workload

import (
	"maps"

	"consul-auditor/internal/catalog"
)

// tieAllocations holds each of Nomad's instances against its allocation.
func (x *Index) tieAllocations(services []catalog.ServiceKey) {
	ownNodes := map[catalog.NodeKey]bool{}
	maps.Copy(ownNodes, x.nomad.ClientNodes)
	hasClient := map[catalog.NodeKey]bool{}
	var ties []*Tie
	for _, key := range services {
		for _, i := range x.snapshot.Services[key] {
			if i.IsNomadClient() && i.Health() != catalog.Critical {
				hasClient[i.NodeKey()] = true
			}
			if catalog.AllocationID(i.ID) == "" {
				continue
			}
			tie := &Tie{Instance: i, Scheduler: Nomad, Replica: x.ReplicaBehind(i.ID)}
			switch {
			case tie.Replica == nil && x.nomad.SeesAllReplicas:
				tie.Fault = Gone
			case tie.Replica == nil:
			case tie.Replica.Ended:
				tie.Fault = Ended
			}
			ownNodes[i.NodeKey()] = ownNodes[i.NodeKey()] || tie.Replica != nil
			ties = append(ties, tie)
		}
	}
	for _, tie := range ties {
		// A Nomad client registers through an agent, so no cluster runs anything where there is none.
		node := x.snapshot.Nodes[tie.NodeKey()]
		hasLiveAgent := node.HasAgent() && !node.AgentFailed()
		mayRunAnother := hasLiveAgent || hasClient[tie.NodeKey()]
		tie.Ours = ownNodes[tie.NodeKey()] || !mayRunAnother
	}
	x.Ties = append(x.Ties, ties...)
}
