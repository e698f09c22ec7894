package hygiene

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math/bits"
	"net/netip"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
)

// EndpointConflict is the rule endpoint-conflict.
var EndpointConflict = &audit.Rule{
	ID: "endpoint-conflict", Severity: finding.Warning,
	Summary: "Unrelated instances claim one address and port",
	Explanation: `Fires when instances of unrelated services claim the same IP address and port, so that one gets the other's traffic. It also fires when one instance is in service under several IDs, or with several agents, and so gets several shares of the traffic.

It leaves out the names of one pod, and those that one writer or one allocation gave on one node. It also leaves out a virtual address that one service shares between nodes, port 0, loopback, DNS names, failed nodes, and services with a sidecar. The default bridge networks of Docker and Nomad count as separate on each node.

Example: an old registration of cart still has 10.0.0.7:8080, and that address now belongs to web on a new node. That is a warning.

Deregister the instance that is out of date. Waive the rule for services that share a load balancer's address on purpose.`,
	Check: findEndpointConflicts,
}

type endpointKey struct {
	// node names only the site, unless the address means nothing beyond one host.
	node catalog.NodeKey
	netip.AddrPort
}

// endpointOf gives the IP address and port that an instance claims, if it claims any.
func endpointOf(in *audit.Input, i *catalog.Instance) (netip.AddrPort, bool) {
	if i.Port <= 0 || i.Port > 0xffff || i.Translated {
		return netip.AddrPort{}, false
	}
	host := i.Address
	if host == "" {
		if node := in.Snapshot.Nodes[i.NodeKey()]; node != nil && !node.Translated {
			host = node.Address
		}
	}
	// Parsing a DNS name would allocate an error.
	isDNSName := host != "" && host[len(host)-1] > '9' && !strings.Contains(host, ":")
	if host == "" || isDNSName {
		return netip.AddrPort{}, false
	}
	ip, err := netip.ParseAddr(host)
	return netip.AddrPortFrom(ip.Unmap(), uint16(i.Port)), err == nil && ip.IsGlobalUnicast()
}

func onHostBridge(ip netip.Addr) bool {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 17, 0, 0}), 16).Contains(ip) ||
		netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 26, 64, 0}), 20).Contains(ip)
}

// endpointRivals lists the instances whose endpoint may be another's too. Hashing into bit sets first spares
// a map of the whole catalog.
func endpointRivals(in *audit.Input) []*catalog.Instance {
	total := 0
	for _, s := range in.Services {
		total += len(s.Instances)
	}
	words := 1 << bits.Len(uint(total))
	once := make([]uint64, words)
	twice := make([]uint64, words)
	slots := make([]uint32, 0, total)
	seed := maphash.MakeSeed()
	for _, s := range in.Services {
		for _, i := range s.Instances {
			var slot uint32
			if endpoint, ok := endpointOf(in, i); ok {
				slot = max(1, uint32(maphash.Comparable(seed, endpoint)%uint64(64*words)))
				twice[slot/64] |= once[slot/64] & (1 << (slot % 64))
				once[slot/64] |= 1 << (slot % 64)
			}
			slots = append(slots, slot)
		}
	}
	var rivals []*catalog.Instance
	for _, s := range in.Services {
		for n, i := range s.Instances {
			if slot := slots[n]; twice[slot/64]&(1<<(slot%64)) != 0 {
				rivals = append(rivals, i)
			}
		}
		slots = slots[len(s.Instances):]
	}
	return rivals
}

func findEndpointConflicts(in *audit.Input) audit.Result {
	keyOf := func(i *catalog.Instance) endpointKey {
		endpoint, _ := endpointOf(in, i)
		if onHostBridge(endpoint.Addr()) {
			return endpointKey{i.NodeKey(), endpoint}
		}
		return endpointKey{i.Scope.Node(""), endpoint}
	}
	var result audit.Result
	var conflicts [][]*catalog.Instance
	var duplicates, doubles []*catalog.Instance
	for _, rivals := range group.InOrder(endpointRivals(in), keyOf) {
		if len(rivals) < 2 {
			continue
		}
		rivals = slices.DeleteFunc(rivals, func(i *catalog.Instance) bool {
			return in.Snapshot.Nodes[i.NodeKey()].AgentFailed() || hasSidecar(in, i.ServiceKey())
		})
		if len(rivals) > 1 && !allRelated(in, rivals) {
			conflicts = append(conflicts, rivals)
		} else {
			duplicates = append(duplicates, oldIDs(in, rivals)...)
			doubles = append(doubles, onTwoAgents(in, rivals)...)
		}
	}
	for _, same := range group.InOrder(duplicates, (*catalog.Instance).ServiceKey) {
		f := in.About(same...)
		f.Field = "id"
		f.Actual = catalog.Text(keyOf(same[0]).String())
		f.Message = fmt.Sprintf("%d IDs of the service share a node, address and port with another, and so are not separate instances", len(same))
		f.Advice = "Deregister the old IDs, and make whatever registers the service keep one ID, or remove the last one as it starts."
		result.Add(f)
	}
	for _, same := range group.InOrder(doubles, (*catalog.Instance).ServiceKey) {
		f := in.About(same...)
		f.Field = "node"
		f.Actual = catalog.Text(keyOf(same[0]).String())
		f.Message = "one instance is registered with several agents under the same ID, and so gets several shares of the traffic"
		f.Advice = "Deregister it from the agents of the other hosts. Register with the local agent, and not through a load balancer."
		result.Add(f)
	}
	firstService := func(rivals []*catalog.Instance) catalog.ServiceKey { return rivals[0].ServiceKey() }
	for _, same := range group.InOrder(conflicts, firstService) {
		all := slices.Concat(same...)
		f := in.About(all...)
		f.Field = "address"
		f.Actual = catalog.Text(keyOf(all[0]).String())
		f.Message = fmt.Sprintf("unrelated instances of %s claim the same address and port", phrase.Names(audit.ServiceNames(all)))
		if len(same) > 1 {
			f.Message += fmt.Sprintf("; this is one of %d such addresses", len(same))
		}
		f.Advice = "Find out which one really listens there, and deregister the other."
		result.Add(f)
	}
	result.SpareTranslated(in, "address")
	return result
}

// oldIDs picks, from the instances on one endpoint, those that are one registration under several IDs.
func oldIDs(in *audit.Input, instances []*catalog.Instance) []*catalog.Instance {
	type registration struct {
		catalog.ServiceKey
		node, tags string
	}
	registrationOf := func(i *catalog.Instance) registration {
		tags := slices.DeleteFunc(slices.Sorted(slices.Values(i.Tags)), catalog.NamesRelease)
		return registration{i.ServiceKey(), i.Node, strings.Join(tags, "\x00")}
	}
	// A catalog sync gives each pod behind a node port, or a load balancer, the same endpoint.
	instances = slices.DeleteFunc(slices.Clone(instances), func(i *catalog.Instance) bool {
		return !in.InService(i) || i.IsPlatform() || in.Snapshot.Writer(i) == catalog.WriterK8sSync
	})
	var old []*catalog.Instance
	for _, same := range group.InOrder(instances, registrationOf) {
		workload := workloadOf(same[0])
		isOfAnother := func(i *catalog.Instance) bool { return workloadOf(i) != workload }
		areOfOneWorkload := workload != "" && !slices.ContainsFunc(same, isOfAnother)
		if len(same) > 1 && !areOfOneWorkload {
			old = append(old, same...)
		}
	}
	return old
}

// onTwoAgents picks, from the instances on one endpoint, those that are one registration with several agents.
// Hosts that share a virtual address each register it under the service's own name, and none has it as its node's.
func onTwoAgents(in *audit.Input, instances []*catalog.Instance) (doubles []*catalog.Instance) {
	instances = slices.DeleteFunc(slices.Clone(instances), func(i *catalog.Instance) bool {
		return !in.InService(i) || !in.Snapshot.Nodes[i.NodeKey()].HasAgent()
	})
	isAtHome := func(i *catalog.Instance) bool {
		return i.Address == "" || i.Address == in.Snapshot.Nodes[i.NodeKey()].Address
	}
	for _, same := range group.InOrder(instances, func(i *catalog.Instance) [2]string { return [2]string{i.Service, i.ID} }) {
		mayBeVirtual := same[0].ID == same[0].Service && !slices.ContainsFunc(same, isAtHome)
		if len(same) > 1 && !mayBeVirtual {
			doubles = append(doubles, same...)
		}
	}
	return doubles
}

// workloadOf names the allocation or the pod behind an instance, or is "".
func workloadOf(i *catalog.Instance) string { return cmp.Or(catalog.AllocationID(i.ID), i.Pod()) }

// allRelated reports whether the instances all hang together, through sharing a service or being aliases.
func allRelated(in *audit.Input, instances []*catalog.Instance) bool {
	type tie struct {
		service        catalog.ServiceKey
		node, workload string
		writer         catalog.Writer
	}
	links := map[tie][]tie{}
	for _, i := range instances {
		name := tie{service: catalog.ServiceKey{Scope: i.Scope, Name: strings.ToLower(i.Service)}}
		origin := tie{node: i.Node, workload: workloadOf(i), writer: in.Snapshot.Writer(i)}
		if i.Pod() != "" {
			// Connect-inject and the catalog sync put one pod on different nodes.
			origin = tie{workload: i.Pod()}
		}
		links[name] = append(links[name], origin)
		links[origin] = append(links[origin], name)
	}
	var visit func(tie)
	visit = func(t tie) {
		next := links[t]
		delete(links, t)
		for _, linked := range next {
			visit(linked)
		}
	}
	for t := range links {
		visit(t)
		break
	}
	return len(links) == 0
}
