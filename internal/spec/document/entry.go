package document

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// AddEntry expects a config entry, given in full, and takes it as it stands.
func (b *Builder) AddEntry(doc *tree.Node) *spec.Entry {
	entry, err := configentry.New(doc)
	if err != nil {
		b.Failf(doc, "%v", err)
		entry = &catalog.Entry{}
	}
	e := &spec.Entry{Origin: b.origin, Source: b.file.At(doc.Line), Entry: entry}
	if b.origin == spec.ConsulFile || b.origin == spec.Kubernetes {
		e.Document = doc
	}
	b.Entries = append(b.Entries, e)
	return e
}

// AddValidEntry is AddEntry for an entry that a person wrote, and Consul may refuse.
func (b *Builder) AddValidEntry(doc *tree.Node) *spec.Entry {
	e := b.AddEntry(doc)
	newer, fault := configentry.CheckKeys(e.Kind, doc)
	if fault != nil {
		b.Failf(&tree.Node{Line: fault.Line}, "%s", fault.Message)
	}
	for _, key := range newer {
		if folded := configentry.FoldKey(key.Key); !slices.Contains(e.IgnoreKeys, folded) {
			e.IgnoreKeys = append(e.IgnoreKeys, folded)
			b.NewerKey(key)
		}
	}
	// A newer key may stand in for one that older servers demand.
	canBeJudged := len(newer) == 0 || e.Kind == "service-splitter"
	if err := configentry.Validate(e.Entry); err != nil && canBeJudged {
		b.Failf(doc, "%v", err)
	}
	return e
}

// ReadsKind reports whether config entries of a kind are compared. If not, the kind is a slip, and so a fault, or is newer.
func (b *Builder) ReadsKind(at *tree.Node, kind string) bool {
	kind = strings.ToLower(kind)
	if configentry.KindNamed(kind).Name != "" {
		return true
	}
	if nearest, isSlip := configentry.Nearest(kind, configentry.KindNames()); isSlip && !configentry.IsKindOfConsul(kind) {
		b.Failf(at, "%q is no kind of config entry; the nearest is %q", kind, nearest)
	} else {
		b.Uncompare(at, fmt.Sprintf("a config entry of the kind %q", kind), Upgrade)
	}
	return false
}
