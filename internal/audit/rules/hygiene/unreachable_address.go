package hygiene

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// UnreachableAddress is the rule unreachable-address.
var UnreachableAddress = &audit.Rule{
	ID: "unreachable-address", Severity: finding.Info,
	Announced: "never, unless its severity is raised",
	Summary:   "An instance offers an address that other hosts cannot reach, or a name that DNS cannot answer",
	Explanation: `Fires when an instance's address is loopback, or on the default bridge network of Docker or Nomad, and its node's address is neither. It also fires for what Consul's DNS cannot answer: a name that is no DNS label, an address that is a URL or holds a port, and instances with different host names as addresses, of which DNS gives only one.

It leaves out a service with a sidecar, and the name of a batch job.

Example: web is registered at 172.17.0.2 on a node at 10.0.0.7. Its check passes, and no other host can reach it. That is info.

Register the host's address and the published port. Give a name at most 63 letters, digits, dashes and underscores.`,
	Check: findUnreachable,
}

const longestDNSLabel = 63

func findUnreachable(in *audit.Input) audit.Result {
	var result audit.Result
	for _, s := range in.Services {
		var local []*catalog.Instance
		for _, i := range s.Instances {
			if isHostLocal(i.Address) && hasReachableNode(in, i) {
				local = append(local, i)
			}
		}
		if !hasSidecar(in, s.ServiceKey) {
			result.Add(addressesForDNS(in, s)...)
		}
		// A name with a variable in it has a finding of its own.
		badName := !isDNSLabel(s.Name) && !strings.Contains(s.Name, "${") && s.Instances[0].Kind == "" &&
			in.JobKind(s.Name, s.Instances[0].ID) != audit.BatchJob
		isReachable := len(local) == 0 && !badName
		if isReachable || hasSidecar(in, s.ServiceKey) {
			continue
		}
		if len(local) > 0 {
			f := in.About(local...)
			f.Field = "address"
			f.Actual = catalog.Text(local[0].Address)
			f.Message = fmt.Sprintf("the address of %s can be reached only from its own host", phrase.Count(len(local), "instance"))
			f.Advice = "Register the host's address and the published port. In Nomad, set address_mode = \"host\"."
			result.Add(f)
		}
		if badName {
			f := in.About(s.Instances...)
			f.Field = "name"
			f.Message = "Consul's DNS cannot answer for this name"
			f.Advice = "Use at most 63 letters, digits and dashes. A dot is taken to part a tag from the name."
			result.Add(f)
		}
	}
	return result
}

// addressesForDNS finds what does not fit in an answer. One holds many addresses, but a single CNAME.
func addressesForDNS(in *audit.Input, s *match.Service) []audit.Draft {
	var named, malformed []*catalog.Instance
	for _, i := range s.Instances {
		switch {
		case isIPv4Like(i.Address), i.Kind != "", strings.Contains(i.Address, "${"):
		case !strings.ContainsAny(i.Address, ":/"):
			named = append(named, i)
		case net.ParseIP(strings.Trim(i.Address, "[]")) == nil:
			malformed = append(malformed, i)
		}
	}
	if len(malformed) > 0 {
		f := in.About(malformed...)
		f.Field = "address"
		f.Actual = catalog.Text(malformed[0].Address)
		f.Message = fmt.Sprintf("the address of %s is no host name, so DNS answers with a broken CNAME", phrase.Count(len(malformed), "instance"))
		f.Advice = "Register the host name alone, and the port in its own field."
		return []audit.Draft{f}
	}
	if !slices.ContainsFunc(named, func(i *catalog.Instance) bool { return !strings.EqualFold(i.Address, named[0].Address) }) {
		return nil
	}
	f := in.About(named...)
	f.Field = "address"
	f.Message = fmt.Sprintf("%d instances have host names as addresses, and each A query of Consul's DNS gives only one of them", len(named))
	f.Advice = "Register IP addresses, or have clients use SRV records or the HTTP API."
	return []audit.Draft{f}
}

// isIPv4Like is true of an empty address too. It spares nearly all addresses the parsing.
func isIPv4Like(address string) bool {
	for at := range len(address) {
		if address[at] != '.' && !ascii.IsDigit(address[at]) {
			return false
		}
	}
	return true
}

func hasSidecar(in *audit.Input, key catalog.ServiceKey) bool {
	key.Name += catalog.SidecarSuffix
	return in.Snapshot.Services[key] != nil
}

func hasReachableNode(in *audit.Input, i *catalog.Instance) bool {
	node := in.Snapshot.Nodes[i.NodeKey()]
	return node != nil && !isHostLocal(node.Address)
}

// isHostLocal reports whether an address means nothing beyond one host.
func isHostLocal(address string) bool {
	// This spares nearly all addresses the parsing.
	if !strings.HasPrefix(address, "127.") && !strings.HasPrefix(address, "172.") && !strings.HasPrefix(address, "::") {
		return strings.EqualFold(address, "localhost")
	}
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return false
	}
	return ip.IsLoopback() || onHostBridge(ip.Unmap())
}

func isDNSLabel(name string) bool {
	return len(name) <= longestDNSLabel && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '-' && r != '_' && !ascii.IsAlphanumeric(r)
	})
}
