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

// controllerMeta is what the controller adds to an entry. The last notes when each of a gateway's secrets rotated.
var controllerMeta = []string{"Meta.external-source", "Meta.consul.hashicorp.com/source-datacenter", "Meta.consul.hashicorp.com/secret/"}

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
		r.Uncompare(resource, fmt.Sprintf("a consul-k8s resource of the kind %q", resource.Get("kind")), document.Upgrade)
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
	case configentry.RateLimit:
		name = kind.FixedName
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
	r.AddValidEntry(doc).Ignore = controllerMeta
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
	if r.Text(def.Get("node")) == "" {
		r.Failf(resource, "the Registration has no spec.node")
		return
	}
	r.AddRegistration(def, def.Get("service"))
}
