package document

import (
	"cmp"
	"fmt"
	"strconv"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// Unknown is the text of a value that the document cannot give yet. It matches anything.
const Unknown = "\x00known after apply"

// IsUnknown reports whether the value is Unknown.
func IsUnknown(t *tree.Node) bool { return t.String() == Unknown }

// Builder collects the expectations of one file. It keeps the first fault, so that readers need not check each step.
type Builder struct {
	spec.Set
	file   *spec.File
	origin spec.Origin
	fault  *spec.Error
}

// NewBuilder starts on a file.
func NewBuilder(f *spec.File, origin spec.Origin) *Builder { return &Builder{file: f, origin: origin} }

// Failf records a fault at a value's line. The message must not quote values, which may be secret.
func (b *Builder) Failf(at *tree.Node, format string, args ...any) {
	if b.fault == nil {
		b.fault = b.file.Errorf(at.Line, format, args...)
	}
}

// PassOver lists a part of the file as unchecked.
func (b *Builder) PassOver(at *tree.Node, what, why string) {
	b.Unchecked = append(b.Unchecked, finding.Unchecked{What: what + " at " + b.file.At(at.Line).String(), Why: why})
}

// Uncompare notes a part of the file that looks like a spec and is not compared.
func (b *Builder) Uncompare(at *tree.Node, what, advice string) {
	b.Uncompared = append(b.Uncompared, spec.Uncompared{Source: b.file.At(at.Line), What: what, Advice: advice})
}

// Upgrade is the advice for what may be newer than the auditor.
const Upgrade = "a later auditor may know it"

// NewerKey notes a key that is like none that the auditor knows.
func (b *Builder) NewerKey(key configentry.NewerKey) {
	advice := fmt.Sprintf("the nearest is %q, or %s", key.Nearest, Upgrade)
	b.Uncompare(&tree.Node{Line: key.Line}, fmt.Sprintf("the unknown key %q", key.Key), advice)
}

// Result gives what was collected. A file that expects nothing is skipped for the given reason.
func (b *Builder) Result(whyEmpty string) (*spec.Set, error) {
	switch {
	case b.fault != nil:
		return nil, b.fault
	case len(b.Services)+len(b.Nodes)+len(b.Entries)+len(b.Unchecked)+len(b.Uncompared) == 0:
		return nil, b.file.DeclaresNothing(whyEmpty)
	}
	return &b.Set, nil
}

// Text reads a scalar as it was written. What is absent or unknown is "".
func (b *Builder) Text(t *tree.Node) string {
	if !t.IsScalar() && !t.Is(tree.Null) {
		b.Failf(t, "%s must be text", cmp.Or(t.Key, "each item"))
	}
	if IsUnknown(t) {
		return ""
	}
	return t.String()
}

// Number reads a whole number, or gives the fallback for an absent one.
func (b *Builder) Number(t *tree.Node, fallback int) int {
	if t.Is(tree.Null) {
		return fallback
	}
	n, err := strconv.Atoi(string(t.JSON()))
	if err != nil {
		b.Failf(t, "%s must be a whole number, without quotes", t.Key)
	}
	return n
}

// List reads a list, which may be absent or unknown.
func (b *Builder) List(t *tree.Node) []*tree.Node {
	return b.children(t, tree.List, "a list")
}

// Fields reads an object, which may be absent or unknown.
func (b *Builder) Fields(t *tree.Node) []*tree.Node {
	return b.children(t, tree.Object, "an object")
}

func (b *Builder) children(t *tree.Node, kind tree.Kind, what string) []*tree.Node {
	if t.Is(kind) {
		return t.Items
	}
	if !t.Is(tree.Null) && !IsUnknown(t) {
		b.Failf(t, "%s must be %s", cmp.Or(t.Key, "each item"), what)
	}
	return nil
}

func (b *Builder) pattern(t *tree.Node) spec.Pattern {
	if IsUnknown(t) {
		return spec.Unknown("known after apply")
	}
	return spec.Literal(b.Text(t))
}

func (b *Builder) meta(t *tree.Node) spec.Meta {
	meta := spec.Meta{Values: map[string]spec.Pattern{}, Closed: !IsUnknown(t)}
	for _, field := range b.Fields(t) {
		meta.Values[field.Key] = b.pattern(field)
	}
	return meta
}

// AddService expects at least one instance, from an object with the fields that all writers spell alike: name,
// tags, meta, port, address, weights and the tag override. An absent field expects Consul's default, and an
// unknown one nothing. The ID is the name unless id is given.
func (b *Builder) AddService(def, id *tree.Node) *spec.Service {
	name := b.Text(def.Get("name"))
	if name == "" {
		b.Failf(def, "the service has no name")
	}
	s := &spec.Service{
		Origin: b.origin, Source: b.file.At(def.Line), Lines: map[string]int{}, Count: spec.AtLeastOne,
		Scope: catalog.Scope{Partition: b.Text(def.Get("partition")), Namespace: b.Text(def.Get("namespace"))},
		Name:  spec.Literal(name), Kind: new(b.Text(def.Get("kind"))), Meta: b.meta(def.Get("meta")),
	}
	b.Services = append(b.Services, s)
	if !IsUnknown(id) {
		s.ID = new(spec.Literal(cmp.Or(b.Text(id), name)))
	}
	for _, field := range def.Get("meta").Children() {
		s.Lines["meta."+field.Key] = field.Line
	}
	// known notes a field's line, and reports whether it can be checked.
	known := func(field string, t *tree.Node) bool {
		if t != nil {
			s.Lines[field] = t.Line
		}
		return !IsUnknown(t)
	}
	if tags := def.Get("tags"); known("tags", tags) {
		s.Tags = &spec.Tags{Ordered: true}
		for _, tag := range b.List(tags) {
			s.Tags.Items = append(s.Tags.Items, b.pattern(tag))
		}
	}
	if port := def.Get("port"); known("port", port) {
		s.Port = new(b.Number(port, 0))
	}
	if address := def.Get("address"); known("address", address) {
		s.Address = new(b.pattern(address))
	}
	if override := cmp.Or(def.Get("enable_tag_override"), def.Get("enableTagOverride")); known("enable_tag_override", override) {
		s.TagOverride = new(b.flag(override))
	} else {
		s.Tags = nil
	}
	if weights := def.Get("weights"); known("weights", weights) {
		s.Weights = b.weights(weights)
	}
	native := Field(def, "connect", "native")
	known("connect", native)
	s.Native = new(b.flag(native))
	return s
}

func (b *Builder) flag(t *tree.Node) bool {
	if !t.Is(tree.Bool) && !t.Is(tree.Null) {
		b.Failf(t, "%s must be true or false, without quotes", t.Key)
	}
	return t.True()
}

func (b *Builder) weights(t *tree.Node) *catalog.Weights {
	for _, weight := range b.Fields(t) {
		if IsUnknown(weight) {
			return nil
		}
	}
	return new(catalog.NewWeights(b.Number(t.Get("passing"), 1), b.Number(t.Get("warning"), 1)))
}

// AddNode expects a node, from an object with its address, datacenter and partition.
func (b *Builder) AddNode(def *tree.Node, name string, meta *tree.Node) *spec.Node {
	n := &spec.Node{
		Origin: b.origin, Source: b.file.At(def.Line), Name: name, Meta: b.meta(meta),
		Scope: catalog.Scope{Datacenter: b.Text(def.Get("datacenter")), Partition: b.Text(def.Get("partition"))},
	}
	if address := b.Text(def.Get("address")); address != "" {
		n.Address = new(spec.Literal(address))
	}
	b.Nodes = append(b.Nodes, n)
	return n
}

// TextField makes a field for an object.
func TextField(key, text string) *tree.Node {
	return &tree.Node{Kind: tree.Text, Key: key, Text: text}
}
