package kubernetes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
)

// otherKinds, like the route filters, become neither a config entry of their own nor a registration.
var otherKinds = []string{"peeringacceptor", "peeringdialer", "gatewayclassconfig", "gatewaypolicy", "meshservice"}

// controllerMeta is what the controller adds to every entry.
var controllerMeta = []string{"Meta.external-source", "Meta.consul.hashicorp.com/source-datacenter"}

type reader struct {
	*document.Builder
	namespaces spec.KubernetesNamespaces
}

func (r reader) resource(resource *tree.Node) {
	kind := strings.ToLower(r.Text(resource.Get("kind")))
	for _, entry := range configentry.Kinds {
		if entry.Resource != "" && strings.EqualFold(entry.Resource, kind) {
			r.entry(resource, entry)
			return
		}
	}
	switch {
	case kind == "registration":
		r.registration(resource)
	case kind == "":
		r.Failf(resource, "the resource has no kind")
	case !slices.Contains(otherKinds, kind) && !strings.HasSuffix(kind, "filter"):
		r.PassOver(resource, "a consul-k8s resource", fmt.Sprintf("the auditor does not know the kind %q", resource.Get("kind")))
	}
}

func (r reader) entry(resource *tree.Node, kind configentry.Kind) {
	doc := &tree.Node{Kind: tree.Object, Line: resource.Line, Items: slices.Clone(r.Fields(resource.Get("spec")))}
	name, nameKey := r.Text(resource.Get("metadata", "name")), "metadata.name"
	namespace, ownNamespace := r.Text(resource.Get("metadata", "namespace")), ""
	switch kind.Name {
	case "service-intentions":
		name, nameKey = r.Text(doc.Get("destination", "name")), "spec.destination.name"
		ownNamespace = r.Text(doc.Get("destination", "namespace"))
		doc.Remove("destination")
	case "terminating-gateway":
		// The deployment and the secrets that it mounts stay in Kubernetes.
		name = cmp.Or(r.Text(doc.Get("deployment", "gatewayName")), name)
		namespace = cmp.Or(r.Text(doc.Get("deployment", "consulNamespace")), namespace)
		doc.Remove("deployment")
		for _, service := range doc.Get("services").Children() {
			service.Remove("secretRef")
		}
	}
	if name == "" {
		r.Failf(resource, "the resource has no %s", nameKey)
	}
	if kind.Global {
		ownNamespace = catalog.Default
	}
	for _, field := range doc.Items {
		if !slices.Contains([]string{"config", "envoyextensions"}, configentry.FoldKey(field.Key)) {
			field.Walk(asControllerSends)
		}
	}
	doc.Items = append(doc.Items, document.TextField("Kind", kind.Name), document.TextField("Name", name),
		document.TextField("Namespace", r.consulNamespace(ownNamespace, namespace)))
	r.AddEntry(doc).Ignore = controllerMeta
}

// textKeys hold text even where it reads as a number or a boolean.
var textKeys = []string{"name", "service", "servicesubset", "defaultsubset", "exact", "prefix", "suffix", "contains", "value", "description"}

func asControllerSends(t *tree.Node) {
	switch key := configentry.FoldKey(t.Key); {
	case key == "passivehealthcheck" && t.Is(tree.Object) && t.Get("baseEjectionTime").Is(tree.Null):
		t.Items = append(t.Items, document.TextField("baseEjectionTime", "30s"))
	case key == "add" || key == "set":
		for _, header := range t.Items {
			keepText(header)
		}
	case slices.Contains(textKeys, key):
		keepText(t)
	}
}

func keepText(t *tree.Node) {
	if t.IsScalar() {
		t.Kind = tree.Text
	}
}

// consulNamespace picks a namespace as the controller does. It gives "" where any will do: with namespaces
// off, and under mirroring for a manifest that leaves its namespace to kubectl.
func (r reader) consulNamespace(own, kubernetes string) string {
	switch n := r.namespaces; {
	case !n.Mirroring && n.DestinationNamespace == "":
		return ""
	case own != "":
		return own
	case !n.Mirroring:
		return n.DestinationNamespace
	case kubernetes == "":
		return ""
	default:
		return n.MirroringPrefix + kubernetes
	}
}

func (r reader) registration(resource *tree.Node) {
	def := resource.Get("spec")
	name := r.Text(def.Get("node"))
	if name == "" {
		r.Failf(resource, "the Registration has no spec.node")
		return
	}
	node := r.AddNode(def, name, def.Get("nodeMeta"))
	// Other registrations may share the node.
	node.Meta.Closed = false
	if def.Get("skipNodeUpdate").True() {
		node.Address, node.Meta = nil, spec.Meta{}
	}

	service := def.Get("service")
	if len(r.Fields(service)) == 0 {
		return
	}
	s := r.AddService(service, service.Get("id"))
	s.Node, s.Count = name, spec.Range{Min: 1, Max: 1}
	s.Scope.Datacenter, s.Scope.Partition = node.Scope.Datacenter, cmp.Or(s.Scope.Partition, node.Scope.Partition)
	// The controller sends 0 for a weight that is left out, and Consul replaces weights that pass nothing.
	s.Weights = &catalog.Weights{Passing: r.Number(service.Get("weights", "passing"), 0), Warning: r.Number(service.Get("weights", "warning"), 0)}
	if s.Weights.Passing < 1 {
		s.Weights = &catalog.Weights{Passing: 1, Warning: 1}
	}
	check := def.Get("check")
	if id := cmp.Or(r.Text(check.Get("checkId")), r.Text(check.Get("name"))); id != "" && s.ID != nil && r.Text(check.Get("serviceId")) == s.ID.String() {
		s.Checks = []spec.Check{{ID: new(spec.Literal(id))}}
	}
}
