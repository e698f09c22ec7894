package configentry

import (
	"bytes"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// Leeway is what a spec of an entry leaves open.
type Leeway struct {
	// Ignore lists paths, with all below them, that are unknown or that the writer adds.
	// One that ends in a slash stands for each key that starts so.
	Ignore []string
	// IgnoreKeys are the folded names of keys that are not compared at any depth, such as those newer than the auditor.
	IgnoreKeys []string
	// OnlySource is set where the spec declares one source of some intentions, and others may declare the rest.
	OnlySource string
}

// Skips reports whether a path is left open.
func (l Leeway) Skips(field string) bool {
	return slices.ContainsFunc(l.Ignore, func(path string) bool {
		isBelowPrefix := strings.HasSuffix(path, "/") && strings.HasPrefix(field, path)
		return Within(field, path) || isBelowPrefix
	})
}

// Drift is Compare for what a spec wants and what Consul, or another spec, has.
func Drift(want *catalog.Entry, leeway Leeway, have *catalog.Entry, enterprise bool) []catalog.FieldChange {
	if bytes.Equal(want.Body, have.Body) {
		return nil
	}
	n := normaliserFor(want, have)
	n.ignoredKeys = leeway.IgnoreKeys
	n.dropsNamespaces = !enterprise
	wanted, present := n.body(want), n.body(have)
	if leeway.OnlySource != "" {
		// The source is what the spec has. An entry that lacks it has an empty list, so that the path names it.
		sources := wanted.Get("Sources").Children()
		others := func(source *tree.Node) bool { return len(sources) == 0 || itemName(source) != itemName(sources[0]) }
		same := &tree.Node{Kind: tree.List, Key: "Sources", Items: slices.DeleteFunc(present.Get("Sources").Children(), others)}
		present = &tree.Node{Kind: tree.Object, Items: []*tree.Node{same}}
	}
	var d entryDiff
	d.fields(spot{}, wanted, present)
	return slices.DeleteFunc(d, func(change catalog.FieldChange) bool {
		return leeway.Skips(change.Field) || isFilledInWeight(have.Kind, change)
	})
}

// isFilledInWeight reports the weight of a route's service that a spec leaves out. Older servers make that 1, and newer ones 0.
func isFilledInWeight(kind string, change catalog.FieldChange) bool {
	isLeftOut := kind == "http-route" && strings.HasSuffix(change.Field, ".Weight") && change.Before.Kind == catalog.AbsentValue
	return isLeftOut && slices.Contains([]string{"0", "1"}, change.After.Text)
}
