package audit

import (
	"fmt"
	"hash/maphash"
	"math/bits"
	"net/netip"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var endpointConflictRule = Rule{
	ID: endpointConflictID, Severity: finding.Warning, Basis: OnCatalog,
	Summary: "Unrelated instances claim one address and port",
	Explanation: `Only one program can listen there, so one of the services sends its traffic to the other. The usual cause is a registration left behind after its address or port was handed out again. Its check may even pass.

The rule stays silent about aliases, which are names that one writer, or one Nomad allocation, gave on one node. It stays silent about one service that shares an address between nodes, port 0, loopback, a host given by DNS name, failed nodes, and a service that is reached through its sidecar. The default bridge networks of Docker and Nomad count as separate on each node.

Deregister the instance that is out of date. Waive the rule for services that share a load balancer's address on purpose.`,
	whole: findEndpointConflicts,
}

type endpointKey struct {
	// node names only the site, unless the address means nothing beyond one host.
	node catalog.NodeKey
	netip.AddrPort
}

// endpointOf gives the IP address and port that an instance claims, if it claims any.
func (p *pass) endpointOf(i *catalog.Instance) (netip.AddrPort, bool) {
	if i.Port <= 0 || i.Port > 0xffff {
		return netip.AddrPort{}, false
	}
	host := i.Address
	if host == "" {
		if node := p.Snapshot.Nodes[i.NodeKey()]; node != nil {
			host = node.Address
		}
	}
	// Parsing a DNS name would allocate an error.
	if host == "" || host[len(host)-1] > '9' && !strings.Contains(host, ":") {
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
func (p *pass) endpointRivals() []*catalog.Instance {
	total := 0
	for _, s := range p.services {
		total += len(s.instances)
	}
	words := 1 << bits.Len(uint(total))
	once, twice := make([]uint64, words), make([]uint64, words)
	slots, seed := make([]uint32, 0, total), maphash.MakeSeed()
	for _, s := range p.services {
		for _, i := range s.instances {
			var slot uint32
			if endpoint, ok := p.endpointOf(i); ok {
				slot = max(1, uint32(maphash.Comparable(seed, endpoint)%uint64(64*words)))
				twice[slot/64] |= once[slot/64] & (1 << (slot % 64))
				once[slot/64] |= 1 << (slot % 64)
			}
			slots = append(slots, slot)
		}
	}
	var rivals []*catalog.Instance
	for _, s := range p.services {
		for n, i := range s.instances {
			if slot := slots[n]; twice[slot/64]&(1<<(slot%64)) != 0 {
				rivals = append(rivals, i)
			}
		}
		slots = slots[len(s.instances):]
	}
	return rivals
}

func findEndpointConflicts(p *pass, _ RuleSettings) []finding.Finding {
	keyOf := func(i *catalog.Instance) endpointKey {
		endpoint, _ := p.endpointOf(i)
		if onHostBridge(endpoint.Addr()) {
			return endpointKey{i.NodeKey(), endpoint}
		}
		return endpointKey{nodeIn(i.Scope, ""), endpoint}
	}
	var conflicts [][]*catalog.Instance
	for _, rivals := range groupInOrder(p.endpointRivals(), keyOf) {
		if len(rivals) < 2 {
			continue
		}
		rivals = slices.DeleteFunc(rivals, func(i *catalog.Instance) bool {
			return p.Snapshot.Nodes[i.NodeKey()].AgentFailed() ||
				p.Snapshot.Services[catalog.ServiceKey{Scope: i.Scope, Name: i.Service + catalog.SidecarSuffix}] != nil
		})
		if len(rivals) > 1 && !p.allRelated(rivals) {
			conflicts = append(conflicts, rivals)
		}
	}
	var found []finding.Finding
	for _, same := range groupInOrder(conflicts, func(rivals []*catalog.Instance) catalog.ServiceKey { return rivals[0].ServiceKey() }) {
		all := slices.Concat(same...)
		f := p.about(all...)
		f.Field, f.Actual = "address", catalog.Text(keyOf(all[0]).String())
		f.Message = fmt.Sprintf("unrelated instances of %s claim the same address and port", firstNames(servicesOfInstances(all)))
		if len(same) > 1 {
			f.Message += fmt.Sprintf("; this is one of %d such addresses", len(same))
		}
		f.Advice = "Find out which one really listens there, and deregister the other."
		found = append(found, f)
	}
	return found
}

// allRelated reports whether the instances all hang together, through sharing a service or being aliases.
func (p *pass) allRelated(instances []*catalog.Instance) bool {
	type tie struct {
		service     catalog.ServiceKey
		node, alloc string
		writer      catalog.Writer
	}
	links := map[tie][]tie{}
	for _, i := range instances {
		name := tie{service: catalog.ServiceKey{Scope: i.Scope, Name: strings.ToLower(i.Service)}}
		origin := tie{node: i.Node, alloc: catalog.AllocationID(i.ID), writer: p.Snapshot.Writer(i)}
		links[name], links[origin] = append(links[name], origin), append(links[origin], name)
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
