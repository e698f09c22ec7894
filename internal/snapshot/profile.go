package snapshot

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/catalog"
)

// namesInstance matches a meta key, or the key of a tag, whose value says which instance it is or where that runs.
var namesInstance = sync.OnceValue(func() *regexp.Regexp {
	const place = `(pod|host|node|alloc|allocation|container|instance)([-_.]?(name|id|ip))?`
	return regexp.MustCompile(`(?i)(^|[-_.])(uid|uuid|pid|ref-name|` + place + `)$`)
})

// profile holds, by field, the values that some instances have between them, apart from what tells one from another.
type profile map[string]map[string]bool

func profileOf(instances []*catalog.Instance) profile {
	p := profile{}
	add := func(field, value string) {
		if p[field] == nil {
			p[field] = map[string]bool{}
		}
		p[field][value] = true
	}
	for _, i := range instances {
		isPlace := func(value string) bool { return value != "" && slices.Contains([]string{i.Node, i.Address}, value) }
		for _, tag := range i.Tags {
			if _, value, _ := strings.Cut(tag, "="); !isPlace(value) && !isPlace(tag) {
				add("tags", tag)
			}
		}
		for key, value := range i.Meta {
			if !isPlace(value) {
				add("meta."+key, value)
			}
		}
		add("kind", i.Kind)
		for _, upstream := range i.UpstreamNames() {
			add(catalog.FieldUpstreams, upstream)
		}
	}
	return p
}

func (p profile) value(field string, skips func(tag string) bool) catalog.Value {
	values := slices.Sorted(maps.Keys(p[field]))
	switch {
	case field == "tags":
		return catalog.List(slices.DeleteFunc(values, skips))
	case field == catalog.FieldUpstreams || len(values) > 1:
		return catalog.List(values)
	case len(values) == 0:
		return catalog.Value{}
	}
	return catalog.Text(values[0])
}

// profileFields compares two groups of instances, of which neither is empty, as wholes.
func profileFields(before, after []*catalog.Instance, withRelease bool) []catalog.FieldChange {
	skipsKey := func(key string) bool {
		isSkippedRelease := !withRelease && catalog.NamesRelease(key)
		return isSkippedRelease || namesInstance().MatchString(key)
	}
	skipsTag := func(tag string) bool {
		key, _, paired := strings.Cut(tag, "=")
		if paired && namesInstance().MatchString(key) {
			return true
		}
		return !withRelease && catalog.NamesRelease(tag)
	}
	a, b := profileOf(before), profileOf(after)
	var fields []catalog.FieldChange
	for _, field := range sortedKeys(a, b, unchanged, strings.Compare) {
		if maps.Equal(a[field], b[field]) {
			continue
		}
		key, isMeta := strings.CutPrefix(field, "meta.")
		f := catalog.FieldChange{Field: field, Before: a.value(field, skipsTag), After: b.value(field, skipsTag)}
		isSkipped := isMeta && skipsKey(key)
		if !isSkipped && !f.Before.Equal(f.After) {
			fields = append(fields, f)
		}
	}
	if hasFixedPort(before) && hasFixedPort(after) && !before[0].PortValue().Equal(after[0].PortValue()) {
		fields = append(fields, catalog.FieldChange{Field: "port", Before: before[0].PortValue(), After: after[0].PortValue()})
	}
	return fields
}

func hasFixedPort(instances []*catalog.Instance) bool {
	// Schedulers and agents hand out ports from here up.
	const firstDynamicPort = 20000
	return !slices.ContainsFunc(instances, func(i *catalog.Instance) bool {
		return i.Port >= firstDynamicPort || i.Translated || !i.PortValue().Equal(instances[0].PortValue())
	})
}
