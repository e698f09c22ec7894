package catalog

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// These name the fields of a proxy, in changes and findings alike.
const (
	FieldNative             = "connect.native"
	FieldDestinationService = "proxy.destination_service_name"
	FieldDestinationID      = "proxy.destination_service_id"
	FieldLocalAddress       = "proxy.local_service_address"
	FieldLocalPort          = "proxy.local_service_port"
	FieldMode               = "proxy.mode"
	FieldUpstreams          = "upstreams"
	FieldBindPort           = "proxy.config.bind_port"
	FieldExposed            = "proxy.expose.paths"
)

// FieldPorts names an instance's named ports.
const FieldPorts = "ports"

// These name the settings of an upstream, as a job or a definition spells them. A key of its config follows SettingConfig.
const (
	SettingBindAddress     = "local_bind_address"
	SettingSocketPath      = "local_bind_socket_path"
	SettingSocketMode      = "local_bind_socket_mode"
	SettingDestinationPort = "destination_port"
	SettingGatewayMode     = "mesh_gateway.mode"
	SettingConfig          = "config."
)

// MayBeFilledIn reports whether an agent copies a setting from config entries into an upstream that leaves it out.
func MayBeFilledIn(setting string) bool {
	return setting == SettingGatewayMode || strings.HasPrefix(setting, SettingConfig)
}

// UpstreamField names a setting of one upstream.
func UpstreamField(upstream, setting string) string {
	return FieldUpstreams + "." + upstream + "." + setting
}

// ExposedPath writes one as in "/health,listener_port=21500,local_path_port=8080,protocol=http".
func ExposedPath(path, listenerPort, localPort, protocol string) string {
	return path + ",listener_port=" + listenerPort + ",local_path_port=" + localPort + ",protocol=" + cmp.Or(protocol, "http")
}

// PortNames lists named ports, sorted, as in "http:8080".
func PortNames(ports map[string]int) []string {
	var names []string
	for name, port := range ports {
		names = append(names, name+":"+strconv.Itoa(port))
	}
	slices.Sort(names)
	return names
}

// SameRoute reports whether two upstreams send the same traffic to the same place.
func (u Upstream) SameRoute(o Upstream) bool {
	samePlace := u.Datacenter == o.Datacenter && u.Peer == o.Peer && u.Namespace == o.Namespace && u.Partition == o.Partition
	sameWay := u.Protocol == o.Protocol && u.Settings[SettingGatewayMode] == o.Settings[SettingGatewayMode]
	return u.Name == o.Name && u.Type == o.Type && samePlace && sameWay
}

// Qualifier is a part of an upstream beside its name and port. Its value is empty where it is the default.
type Qualifier struct{ Key, Value string }

// Qualifiers gives those of an upstream of a proxy that lives in home. Consul Enterprise may fill in
// the namespace and partition, so those of home count as the default.
func (u Upstream) Qualifiers(home Scope) []Qualifier {
	unless := func(value string, defaults ...string) string {
		if slices.Contains(defaults, value) {
			return ""
		}
		return value
	}
	if u.Peer != "" {
		u.Namespace = unless(u.Namespace, Default)
	}
	return []Qualifier{
		{"type", unless(u.Type, UpstreamService)},
		{"datacenter", u.Datacenter},
		{"peer", u.Peer},
		{"partition", unless(u.Partition, home.Partition)},
		{"namespace", unless(u.Namespace, home.Namespace)},
	}
}

// String is what the qualifier adds to an upstream's name.
func (q Qualifier) String() string {
	if q.Value == "" {
		return ""
	}
	return "," + q.Key + "=" + q.Value
}

// UpstreamNames lists the instance's upstreams, sorted, as in "db:5432" and "db:5432,datacenter=west".
func (i *Instance) UpstreamNames() []string {
	if i.Proxy == nil {
		return nil
	}
	var names []string
	for _, u := range i.Proxy.Upstreams {
		name := u.Name + ":" + strconv.Itoa(u.LocalPort)
		for _, q := range u.Qualifiers(i.Scope) {
			name += q.String()
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func (f *fieldChanges) addProxy(before, after *Instance) {
	if before.ProxyUnknown || after.ProxyUnknown {
		before, after = asStoredEarlier(before), asStoredEarlier(after)
	}
	a, b := cmp.Or(before.Proxy, &Proxy{}), cmp.Or(after.Proxy, &Proxy{})
	f.add(FieldNative, Bool(before.Native), Bool(after.Native))
	f.add(FieldDestinationService, Text(a.DestinationService), Text(b.DestinationService))
	f.add(FieldDestinationID, Text(a.DestinationID), Text(b.DestinationID))
	f.add(FieldLocalAddress, Text(a.LocalAddress), Text(b.LocalAddress))
	f.add(FieldLocalPort, Number(a.LocalPort), Number(b.LocalPort))
	f.add(FieldMode, Text(a.Mode), Text(b.Mode))
	f.add(FieldUpstreams, List(before.UpstreamNames()), List(after.UpstreamNames()))
}

// asStoredEarlier gives as much of an instance's proxy as one with ProxyUnknown has.
func asStoredEarlier(i *Instance) *Instance {
	stored := &Instance{Scope: i.Scope, Proxy: &Proxy{}}
	for _, u := range cmp.Or(i.Proxy, &Proxy{}).Upstreams {
		stored.Proxy.Upstreams = append(stored.Proxy.Upstreams, Upstream{Name: u.Name, LocalPort: u.LocalPort})
	}
	return stored
}
