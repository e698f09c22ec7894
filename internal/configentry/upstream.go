package configentry

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// UpstreamSettings reads what catalog.Upstream.Settings holds, from an upstream as Consul, Nomad or a definition writes it.
func UpstreamSettings(upstream *tree.Node) map[string]string {
	settings := map[string]string{}
	for _, field := range upstream.Children() {
		switch FoldKey(field.Key) {
		case "localbindaddress":
			settings[catalog.SettingBindAddress] = field.Text
		case "localbindsocketpath":
			settings[catalog.SettingSocketPath] = field.Text
		case "localbindsocketmode":
			settings[catalog.SettingSocketMode] = field.Text
		case "destinationport":
			settings[catalog.SettingDestinationPort] = field.Text
		case "meshgateway":
			settings[catalog.SettingGatewayMode] = unwrap(field).Get("Mode").String()
		case "config":
			for key, value := range OpaqueConfig(field) {
				settings[catalog.SettingConfig+key] = value
			}
		}
	}
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	if len(settings) == 0 {
		return nil
	}
	return settings
}

// OpaqueConfig gives each key of a proxy's or an upstream's config as text. What is no text is written as JSON.
func OpaqueConfig(config *tree.Node) map[string]string {
	values := map[string]string{}
	for _, field := range verbatim(config).Items {
		values[field.Key] = string(field.JSON())
		if field.Is(tree.Text) {
			values[field.Key] = field.Text
		}
	}
	return values
}

// central is what an entry of defaults has an agent copy into the proxies that it registers.
type central struct {
	gatewayMode  string
	exposedPaths bool
	// upstreamKeys holds the folded keys of UpstreamConfig, by the name of the upstream, or under Wildcard.
	upstreamKeys map[string][]string
}

func readCentral(body *tree.Node) central {
	c := central{gatewayMode: body.Get("MeshGateway", "Mode").String(), exposedPaths: body.Get("Expose", "Paths") != nil}
	config := body.Get("UpstreamConfig")
	if config == nil {
		return c
	}
	c.upstreamKeys = map[string][]string{}
	for _, set := range append(slices.Clone(config.Get("Overrides").Children()), config.Get("Defaults")) {
		name := strings.ToLower(cmp.Or(set.Get("Name").String(), Wildcard))
		for _, field := range set.Children() {
			c.upstreamKeys[name] = append(c.upstreamKeys[name], FoldKey(field.Key))
		}
	}
	return c
}

// SuppliesSetting gives the entry from which an agent fills in a setting of a service's upstream, or nil.
func (m *Mesh) SuppliesSetting(service, upstream catalog.ServiceKey, setting string) *Routing {
	key := FoldKey(strings.TrimPrefix(setting, catalog.SettingConfig))
	if setting == catalog.SettingGatewayMode {
		key = "meshgateway"
	}
	own, global := m.Entry(ServiceDefaults, service), m.Entry(ProxyDefaults, service)
	if own != nil && own.configuresUpstream(upstream.Name, key) {
		return own
	}
	switch key {
	case "meshgateway":
		return firstThat(func(r *Routing) bool { return r.gatewayMode != "" }, own, global)
	case "protocol":
		return firstThat(func(r *Routing) bool { return r.Protocol != "" }, m.Entry(ServiceDefaults, upstream), global)
	}
	return nil
}

// GatewayMode gives the mesh gateway mode that defaults set for a service's upstream. It is empty if UpstreamConfig has a say.
func (m *Mesh) GatewayMode(service, upstream catalog.ServiceKey) string {
	supplier := m.SuppliesSetting(service, upstream, catalog.SettingGatewayMode)
	if supplier == nil || supplier.configuresUpstream(upstream.Name, "meshgateway") {
		return ""
	}
	return supplier.gatewayMode
}

func (c central) configuresUpstream(name, key string) bool {
	return slices.Contains(c.upstreamKeys[name], key) || slices.Contains(c.upstreamKeys[Wildcard], key)
}

// SuppliesExposedPaths gives the entry from which an agent fills in the paths of a service's proxy that has none, or nil.
func (m *Mesh) SuppliesExposedPaths(service catalog.ServiceKey) *Routing {
	return firstThat(func(r *Routing) bool { return r.exposedPaths }, m.Entry(ServiceDefaults, service), m.Entry(ProxyDefaults, service))
}

func firstThat(holds func(*Routing) bool, entries ...*Routing) *Routing {
	for _, entry := range entries {
		if entry != nil && holds(entry) {
			return entry
		}
	}
	return nil
}
