package audit

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
)

// unknownText stands for what is known only at run time.
const unknownText = "(unknown)"

// HoldsUnknown reports a text of the plan of which a part is known only at run time. It may equal any other, or none.
func HoldsUnknown(text string) bool { return strings.Contains(text, unknownText) }

// asDeclared lays a spec over an instance. What the spec leaves open stays as it is.
func asDeclared(want *spec.Service, i catalog.Instance) *catalog.Instance {
	if !want.Name.Known() {
		i.Service = textFor(want, want.Name, i.Service)
	}
	if want.Tags != nil {
		live := i.Tags
		i.Tags = nil
		for _, tag := range want.Tags.Items {
			i.Tags = append(i.Tags, textFor(want, tag, live...))
		}
	}
	meta := map[string]string{}
	for key, value := range i.Meta {
		if !want.Meta.RulesOut(key) || key == "external-source" {
			meta[key] = value
		}
	}
	for key, value := range want.Meta.Values {
		meta[key] = textFor(want, value, i.Meta[key])
	}
	i.Meta = meta
	switch {
	case want.Port != nil:
		i.Port = *want.Port
	case i.Port == 0 && want.Job != nil:
		i.Port = 1 // Nomad picks one.
	}
	i.Kind = *cmp.Or(want.Kind, &i.Kind)
	i.Native = *cmp.Or(want.Native, &i.Native)
	i.VirtualAddress = i.Native && cmp.Or(i.VirtualAddress, want.Job != nil)
	// What is deployed is taken to pass. Only Nomad's jobs are known to declare all their checks.
	checks := len(want.Checks)
	if want.Job == nil {
		checks = max(checks, len(i.Checks))
	}
	i.Checks = slices.Repeat([]catalog.Check{{Status: catalog.Passing}}, checks)
	if want.Proxy != nil {
		i.Proxy = proxyFor(want, &i)
	}
	return &i
}

func proxyFor(want *spec.Service, i *catalog.Instance) *catalog.Proxy {
	proxy := *cmp.Or(i.Proxy, &catalog.Proxy{})
	if i.Kind == catalog.KindSidecar {
		proxy.DestinationService = cmp.Or(proxy.DestinationService, WithoutSidecar(i.Service))
		proxy.DestinationID = cmp.Or(proxy.DestinationID, WithoutSidecar(i.ID))
	}
	if name := want.Proxy.DestinationService; name != nil {
		proxy.DestinationService = textFor(want, *name, proxy.DestinationService)
	}
	proxy.Upstreams = nil
	for _, u := range want.Proxy.Upstreams {
		isUnknown := func(part spec.Pattern) bool { return !part.Known() }
		if !slices.ContainsFunc([]spec.Pattern{u.Name, u.Type, u.Datacenter, u.Peer, u.Namespace, u.Partition}, isUnknown) {
			proxy.Upstreams = append(proxy.Upstreams, upstreamFor(want, u))
		}
	}
	return &proxy
}

func upstreamFor(want *spec.Service, declared spec.Upstream) catalog.Upstream {
	u := catalog.Upstream{
		Name: declared.Name.String(), Datacenter: declared.Datacenter.String(), Peer: declared.Peer.String(),
		Namespace: declared.Namespace.String(), Partition: declared.Partition.String(), Settings: map[string]string{},
	}
	if declared.Type.String() != catalog.UpstreamService {
		u.Type = declared.Type.String()
	}
	u.LocalPort, _ = strconv.Atoi(declared.LocalPort.String()) // One that is not known fits any.
	for name, value := range declared.Settings.Values {
		u.Settings[name] = textFor(want, value)
	}
	if protocol := declared.Settings.Values[settingProtocol]; protocol.Known() {
		u.Protocol = strings.ToLower(protocol.String())
	}
	return u
}

const settingProtocol = catalog.SettingConfig + "protocol"

// fillInUpstreams adds the protocol and the mesh gateway mode that an agent takes from config entries.
func fillInUpstreams(mesh *configentry.Mesh, proxy *catalog.Instance) {
	own := DestinationKey(proxy)
	own.Name = strings.ToLower(own.Name)
	for _, u := range proxy.Proxy.Upstreams {
		if u.Type != "" || u.Settings == nil {
			continue
		}
		to := mesh.TargetOf(own, u).ServiceKey
		to.Datacenter = own.Datacenter
		declared, _ := mesh.DeclaredProtocol(to)
		supplied := map[string]string{
			settingProtocol:            cmp.Or(mesh.UpstreamProtocol(own, to.Name), declared),
			catalog.SettingGatewayMode: mesh.GatewayMode(own, to),
		}
		for name, value := range supplied {
			if u.Settings[name] == "" && value != "" {
				u.Settings[name] = value
			}
		}
	}
}

// textFor gives what a pattern would come to: a live text that fits it, if there is one. A variable that Nomad does not set stays as it is.
func textFor(want *spec.Service, pattern spec.Pattern, live ...string) string {
	if pattern.Known() {
		return pattern.String()
	}
	holdsUnset := false
	text := pattern.Fill(func(label string) string {
		if !slices.Contains(want.Unset, label) {
			return unknownText
		}
		holdsUnset = true
		return "${" + label + "}"
	})
	if at := slices.IndexFunc(live, pattern.Match); at >= 0 && !holdsUnset {
		return live[at]
	}
	return text
}

// plannedID gives each job an allocation of its own.
func plannedID(want *spec.Service) string {
	if want.ID == nil {
		return want.Name.String()
	}
	return want.ID.Fill(func(label string) string {
		if label != "alloc" || want.Job == nil {
			return unknownText
		}
		return fmt.Sprintf("%08x-0000-0000-0000-000000000000", crc32.ChecksumIEEE([]byte(want.Job.Key())))
	})
}
