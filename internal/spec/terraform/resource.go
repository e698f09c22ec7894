package terraform

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
)

const (
	genericEntry     = "consul_config_entry"
	typedEntryPrefix = genericEntry + "_"
)

// isAboutCatalog is false for keys, ACLs and the provider's other resources, of which the catalog holds nothing.
func isAboutCatalog(kind string) bool {
	return strings.HasPrefix(kind, genericEntry) ||
		slices.Contains([]string{"consul_service", "consul_agent_service", "consul_catalog_entry", "consul_node", "consul_intention"}, kind)
}

func (r reader) resource(res *resource) {
	var read func(*resource)
	kind := strings.ReplaceAll(strings.TrimPrefix(res.kind, typedEntryPrefix), "_", "-")
	switch {
	case res.kind == "consul_service":
		read = r.catalogService
	case res.kind == "consul_agent_service":
		read = func(res *resource) { r.service(res, res.values, nil) }
	case res.kind == "consul_catalog_entry":
		read = r.catalogEntry
	case res.kind == "consul_node":
		read = r.node
	case res.kind == "consul_intention":
		read = r.intention
	case res.kind == genericEntry:
		read = r.genericEntry
	case configentry.KindNamed(kind).Name != "":
		read = func(res *resource) { r.typedEntry(res, kind) }
	default:
		r.Uncompare(res.values, "a resource of the type "+res.kind, document.Upgrade)
		return
	}
	if !res.values.Is(tree.Object) {
		r.Failf(res.values, "the %s has no attributes", res.kind)
		return
	}
	if r.named(res, res.values, "name", "kind", "namespace", "partition") {
		read(res)
	}
}

// named reports whether the fields that say what an object is are known, and lists it as unchecked if not.
func (r reader) named(res *resource, object *tree.Node, keys ...string) bool {
	for _, key := range keys {
		if document.IsUnknown(object.Get(key)) {
			r.unknown(res, key)
			return false
		}
	}
	return true
}

func (r reader) unknown(res *resource, key string) {
	r.PassOver(res.values, res.address, "its "+key+" is known only after apply")
}

func (r reader) service(res *resource, def, id *tree.Node) *spec.Service {
	s := r.AddService(def, id)
	s.Scope.Datacenter = r.Text(res.values.Get("datacenter"))
	if s.Node = r.Text(res.values.Get("node")); s.Node != "" && s.ID != nil {
		s.Count = spec.Range{Min: 1, Max: 1}
	}
	r.hide(res, s.Name.String(), def)
	return s
}

func (r reader) catalogService(res *resource) {
	s := r.service(res, res.values, res.values.Get("service_id"))
	for _, check := range r.List(res.values.Get("check")) {
		if id := r.Text(check.Get("check_id")); id != "" {
			s.Checks = append(s.Checks, spec.Check{ID: new(spec.Literal(id))})
		}
	}
}

func (r reader) catalogEntry(res *resource) {
	if r.named(res, res.values, "node") {
		node := r.AddNode(res.values, r.Text(res.values.Get("node")), nil)
		node.Meta = spec.Meta{}
		r.hide(res, node.Name, res.values)
	}
	if !r.named(res, res.values, "service") {
		return
	}
	for _, def := range r.List(res.values.Get("service")) {
		if !r.named(res, def, "name") {
			continue
		}
		if tags := r.service(res, def, def.Get("id")).Tags; tags != nil {
			// Two unknown items of a set may turn out to be one.
			known := slices.DeleteFunc(slices.Clone(tags.Items), spec.Pattern.Vacuous)
			*tags = spec.Tags{Items: known, Open: len(known) < len(tags.Items)}
		}
	}
}

func (r reader) node(res *resource) {
	r.hide(res, r.AddNode(res.values, r.Text(res.values.Get("name")), res.values.Get("meta")).Name, res.values)
}

// intention expects one source of its destination's intentions.
func (r reader) intention(res *resource) {
	if !r.named(res, res.values, "source_name", "source_namespace", "destination_name", "destination_namespace", "action") {
		return
	}
	field := func(key, attribute string) *tree.Node {
		return document.TextField(key, r.Text(res.values.Get(attribute)))
	}
	source := &tree.Node{Kind: tree.Object, Key: "Sources", Items: []*tree.Node{
		field("Name", "source_name"), field("Namespace", "source_namespace"), field("Action", "action"), field("Description", "description"),
	}}
	e := r.AddEntry(&tree.Node{Kind: tree.Object, Line: res.values.Line, Items: []*tree.Node{
		document.TextField("Kind", "service-intentions"),
		field("Name", "destination_name"), field("Namespace", "destination_namespace"), source,
	}})
	e.OnlySource = source.Get("Namespace").Text + "/" + source.Get("Name").Text
	if description := res.values.Get("description"); document.IsUnknown(description) || res.sensitive[description] {
		e.IgnoreKeys = []string{"description"}
	}
}

// entryDocument completes a body with the resource's own fields, which beat any in it.
func (r reader) entryDocument(res *resource, kind string, body []*tree.Node) *tree.Node {
	doc := &tree.Node{Kind: tree.Object, Line: res.values.Line, Items: append(slices.Clone(body), document.TextField("kind", kind))}
	for _, key := range []string{"name", "namespace", "partition"} {
		doc.Items = append(doc.Items, document.TextField(key, r.Text(res.values.Get(key))))
	}
	return doc
}

func (r reader) genericEntry(res *resource) {
	kind, config := r.Text(res.values.Get("kind")), res.values.Get("config_json")
	if !r.ReadsKind(res.values, kind) {
		return
	}
	body, err := tree.ParseJSON([]byte(cmp.Or(r.Text(config), "{}")))
	isObject := body.Is(tree.Object) || body.Is(tree.Null)
	if err != nil || !isObject {
		r.Failf(config, "config_json is not a JSON object")
		return
	}
	// All of the text is on one line of the file.
	body.Walk(func(t *tree.Node) { t.Line = cmp.Or(config, res.values).Line })
	add := r.AddValidEntry
	// State holds what Consul took, and a message must not quote what is sensitive.
	if !res.planned || document.IsUnknown(config) || res.sensitive[config] {
		add = r.AddEntry
	}
	e := add(r.entryDocument(res, kind, body.Items))
	if document.IsUnknown(config) {
		r.unknown(res, "config_json")
		e.Ignore = []string{""}
	}
	if res.sensitive[config] {
		// Terraform does not say which part is the secret, and to hide each word would hide "http" everywhere.
		r.Secrets = append(r.Secrets, config.Text)
		for _, field := range body.Items {
			r.hideField(e.Name, configentry.FieldName(field.Key))
		}
	}
}

// mapKeys names, for each block that Consul holds as a map, the attribute that is the key.
var mapKeys = map[string]string{"subsets": "name", "failover": "subset_name"}

func (r reader) typedEntry(res *resource, kind string) {
	body := &tree.Node{Kind: tree.Object, Items: slices.Clone(res.values.Items)}
	body.Remove("id", "name", "namespace", "partition")
	for _, field := range body.Items {
		field.Key = configentry.FieldName(field.Key)
	}
	r.hide(res, r.Text(res.values.Get("name")), body)
	unknown := pathsHolding(body, document.IsUnknown)

	for _, field := range body.Items {
		field.Walk(asProviderSends)
		if key := mapKeys[strings.ToLower(field.Key)]; key != "" && field.Is(tree.List) {
			field.Kind = tree.Object
			for _, block := range field.Items {
				block.Key = block.Get(key).String()
				block.Remove(key)
			}
		}
	}
	e := r.AddEntry(r.entryDocument(res, kind, body.Items))
	if err := configentry.Validate(e.Entry); err != nil && res.planned && len(unknown)+len(res.sensitive) == 0 {
		r.Failf(res.values, "%v", err)
	}
	e.Ignore = unknown
	if len(unknown) > 0 {
		r.unknown(res, strings.Join(unknown, " and "))
	}
	// The provider writes a route's response headers, but does not read them back into the state.
	for i, route := range body.Get("routes").Children() {
		if !res.planned && !holds(route, func(t *tree.Node) bool { return t.Key == "response_headers" && len(t.Items) > 0 }) {
			e.Ignore = append(e.Ignore, fmt.Sprintf("Routes[%d].Destination.ResponseHeaders", i))
		}
	}
}

func asProviderSends(t *tree.Node) {
	// A number that was left out reads as 0, and the provider sends no 0.
	if t.Is(tree.Number) && t.Key != "" && t.Text == "0" {
		t.Kind, t.Text = tree.Null, ""
	}
	if t.Key == "headers" && t.Is(tree.List) {
		t.Key = "header"
	}
}
