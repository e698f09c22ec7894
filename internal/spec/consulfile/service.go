package consulfile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/tree"
)

// serviceKeys are the keys of a service definition. An agent refuses to start on any other.
var serviceKeys = []string{
	"kind", "id", "name", "tags", "address", "tagged_addresses", "meta", "port", "ports", "socket_path", "check", "checks",
	"token", "weights", "enable_tag_override", "proxy", "connect", "locality", "namespace", "partition",
}

// These are the keys of the blocks inside it that say where traffic goes.
var (
	connectKeys = []string{"native", "sidecar_service"}
	proxyKeys   = []string{
		"destination_service_name", "destination_service_id", "local_service_address", "local_service_port", "local_service_socket_path",
		"local_service_ports", "mode", "transparent_proxy", "config", "upstreams", "mesh_gateway", "expose",
		"envoy_extensions", "access_logs",
	}
	upstreamKeys = []string{
		"destination_type", "destination_namespace", "destination_partition", "destination_peer", "destination_name", "destination_port",
		"datacenter", "local_bind_address", "local_bind_port", "local_bind_socket_path", "local_bind_socket_mode", "config", "mesh_gateway",
	}
)

// nodeNameLine is the key in spec.Service.Lines that marks a definition inside one node's own configuration.
const nodeNameLine = "node_name"

// block reads what may be given once, as a block or as a list of one.
func (r reader) block(t *tree.Node) *tree.Node {
	all := document.Blocks(t)
	switch {
	case len(all) == 0:
		return nil
	case len(all) > 1 && strings.EqualFold(t.Key, "service"):
		r.Failf(all[1], `a file may hold only one "service"; use "services" for several`)
	case len(all) > 1:
		r.Failf(all[1], "%s is given twice", t.Key)
	}
	block := all[0].Named(t.Key)
	r.Fields(block)
	return block
}

// checkKeys refuses a key that is a slip for a valid one, as an agent would. Any other may be newer than the auditor.
func (r reader) checkKeys(object *tree.Node, what string, valid []string) {
	for _, field := range r.Fields(object) {
		if slices.Contains(valid, strings.ToLower(field.Key)) {
			continue
		}
		nearest, isSlip := configentry.Nearest(field.Key, valid)
		switch {
		case indexOfKey(valid, field.Key) >= 0:
			r.Failf(field, "Consul does not accept %q here; write %s", field.Key, nearest)
		case isSlip:
			r.Failf(field, "%s has no key %q; the nearest is %q", what, field.Key, nearest)
		default:
			r.NewerKey(configentry.NewerKey{Key: field.Key, Nearest: nearest, Line: field.Line})
		}
	}
}

// checked returns a definition whose keys have been checked, with its blocks as objects.
func (r reader) checked(def *tree.Node) *tree.Node {
	r.checkKeys(def, "a service definition", serviceKeys)
	r.checkKeys(r.block(def.Get("connect")), "connect", connectKeys)
	proxy := r.block(def.Get("proxy"))
	r.checkKeys(proxy, "a proxy", proxyKeys)
	for _, upstream := range document.Blocks(proxy.Get("upstreams")) {
		r.checkKeys(upstream, "an upstream", upstreamKeys)
	}
	out := &tree.Node{Kind: tree.Object, Line: def.Line}
	for _, field := range r.Fields(def) {
		if key := strings.ToLower(field.Key); key == "meta" || key == "weights" {
			field = r.block(field).Named(key)
		}
		out.Items = append(out.Items, field)
	}
	return out
}

func (r reader) service(def, config *tree.Node) {
	def = r.checked(def)
	s := r.definition(def, config)
	if sidecar := r.block(r.block(def.Get("connect")).Get("sidecar_service")); sidecar != nil {
		r.sidecar(r.checked(sidecar), s, config)
	}
}

func (r reader) definition(def, config *tree.Node) *spec.Service {
	s := r.AddService(def, def.Get("id"))
	s.Scope.Datacenter = strings.ToLower(literal(config.Get("datacenter")))
	s.Scope.Partition = cmp.Or(s.Scope.Partition, literal(config.Get("partition")))
	if node := config.Get("node_name"); node != nil {
		s.Lines[nodeNameLine] = node.Line
	}
	s.Hosts = hostsOf(s.Source.File, literal(config.Get("node_name")))
	r.AddPorts(s, def.Get("ports"))
	s.Checks = r.checks(def, s)
	if *s.Kind == catalog.KindSidecar {
		r.AddProxy(s, def.Get("proxy"))
	}
	return s
}

// hostsOf gives the node's name if the file has one, and else the names in its path, as in hosts/web-a.hcl.
func hostsOf(path, nodeName string) []string {
	if nodeName != "" {
		return []string{nodeName}
	}
	return strings.Split(filepath.ToSlash(strings.TrimSuffix(path, filepath.Ext(path))), "/")
}

// literal gives a setting's text, or "" if another tool must fill it in.
func literal(t *tree.Node) string {
	if filekind.Unrendered(t) {
		return ""
	}
	return t.String()
}

func (r reader) checks(def *tree.Node, s *spec.Service) []spec.Check {
	var checks []spec.Check
	all := slices.Concat(document.Blocks(def.Get("checks")), document.Blocks(r.block(def.Get("check"))))
	for i, check := range all {
		id := "service:" + s.ID.String()
		if len(all) > 1 {
			id += fmt.Sprintf(":%d", i+1)
		}
		r.Fields(check)
		checks = append(checks, spec.Check{ID: new(spec.Literal(cmp.Or(r.Text(check.Get("id")), id)))})
	}
	return checks
}

// sidecar derives a proxy from a service that already has its defaults, as an agent does.
func (r reader) sidecar(def *tree.Node, parent *spec.Service, config *tree.Node) {
	if id := def.Get("id"); id != nil {
		r.Failf(id, "a sidecar_service cannot have an id")
	}
	def.Items = append(def.Items,
		document.TextField("id", parent.ID.String()+catalog.SidecarSuffix),
		document.TextField("name", cmp.Or(r.Text(def.Get("name")), parent.Name.String()+catalog.SidecarSuffix)),
		document.TextField("kind", cmp.Or(r.Text(def.Get("kind")), catalog.KindSidecar)),
	)
	s := r.definition(def, config)
	s.Scope, s.Parent = parent.Scope, &parent.Name
	if len(s.Tags.Items) == 0 {
		s.Tags = parent.Tags
	}
	if len(s.Meta.Values) == 0 {
		s.Meta = parent.Meta
	}
	if s.Address.String() == "" {
		s.Address = parent.Address
	}
	if s.Port != nil && *s.Port == 0 {
		s.Port = nil
	}
	if s.Proxy != nil {
		pointAt(s.Proxy, parent, def)
	}
	if len(s.Checks) == 0 {
		s.Checks = []spec.Check{
			{Name: new(spec.Literal("Connect Sidecar Listening"))},
			{Name: new(spec.Literal("Connect Sidecar Aliasing " + parent.ID.String()))},
		}
	}
}

// pointAt fills in what a sidecar leaves out of its destination.
func pointAt(proxy *spec.Proxy, parent *spec.Service, def *tree.Node) {
	if proxy.DestinationService.String() == "" {
		proxy.DestinationService = &parent.Name
	}
	if proxy.DestinationID.String() == "" {
		proxy.DestinationID = parent.ID
	}
	if *proxy.LocalPort == 0 && document.Field(def, "proxy", "local_service_socket_path") == nil {
		proxy.LocalPort = parent.Port
	}
}
