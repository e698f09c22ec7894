package native

import (
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

const (
	anyText    = "${any}"
	secretText = "${secret}"
	// maxEntries is the most entries that one service gets. Past it, its tags are one pattern or left out.
	maxEntries = 3
	// Schedulers and agents hand out ports from here up.
	firstDynamicPort = 20000
)

// What differs from one deploy or instance to the next, by its key or by its looks.
var (
	fleetingKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(^|[-_.])(version|build|commit|sha|revision|release|image|timestamp|date|uid|uuid|hash|pid|` +
			`(alloc|allocation|container|instance|task|build|deploy|deployment)[-_.]?id|(pod|host|node)([-_.]?(name|ip))?|(started|deployed|created)[-_.]?at)$`)
	})
	fleetingValue = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}|\b[0-9a-f]{12,}\b|\d{4}-\d\d-\d\d[T ]\d\d|^\d{10,}$|^v?\d+\.\d+\.\d+`)
	})
)

// Describe writes a spec file that the catalog matches, without what changes at each deploy.
func Describe(w io.Writer, snapshot *catalog.Snapshot, masker *secret.Masker) error {
	d := describer{masker: masker.WithPlaceholder(secretText)}
	several := func(part func(catalog.Site) string) bool {
		return slices.ContainsFunc(snapshot.Coverage.Sites, func(z catalog.Site) bool { return part(z) != part(snapshot.Coverage.Sites[0]) })
	}
	nameDatacenter := several(func(z catalog.Site) string { return z.Datacenter })
	file := File{Services: []Service{}}
	covered := map[catalog.ServiceKey]bool{}
	for _, key := range slices.SortedFunc(maps.Keys(snapshot.Services), catalog.ServiceKey.Compare) {
		instances := snapshot.Services[key]
		if covered[key] || !slices.ContainsFunc(instances, func(i *catalog.Instance) bool { return !i.IsPlatform() }) {
			continue
		}
		d.owner = key.Name
		d.patterns = map[[2]string]string{}
		entries := d.entries(instances)
		sidecar := catalog.ServiceKey{Scope: key.Scope, Name: key.Name + catalog.SidecarSuffix}
		if proxies := snapshot.Services[sidecar]; len(entries) == 1 && len(proxies) > 0 {
			entries[0].Sidecar = d.sidecar(entries[0], proxies)
			covered[sidecar] = entries[0].Sidecar != nil
		}
		for _, entry := range entries {
			entry.Name = checked(escaped(key.Name), key.Name)
			if site := snapshot.Coverage.Site(key.Scope); site != nil && site.Enterprise {
				entry.Namespace = key.Namespace
				if key.Partition != catalog.Default || several(func(z catalog.Site) string { return z.Partition }) {
					entry.Partition = key.Partition
				}
			}
			if nameDatacenter {
				entry.Datacenter = key.Datacenter
			}
			file.Services = append(file.Services, entry)
		}
	}
	return write(w, file)
}

type describer struct {
	masker *secret.Masker
	// owner is the service in hand, and patterns holds those of its values so far.
	owner    string
	patterns map[[2]string]string
}

func (d *describer) entries(instances []*catalog.Instance) []Service {
	entry := Service{Meta: d.meta(instances)}
	port := instances[0].Port
	isFixed := !slices.ContainsFunc(instances, func(i *catalog.Instance) bool { return i.Port != port })
	if port > 0 && port < firstDynamicPort && isFixed && !d.masker.Marked(d.owner, "port") {
		entry.Port = &port
	}
	shapes := d.shapes(instances)
	if unordered := distinctBy(shapes, func(tags []string) []string { return slices.Sorted(slices.Values(tags)) }); len(unordered) < len(shapes) {
		shapes, entry.TagOrder = unordered, "ignore"
	}
	if len(shapes) > maxEntries || slices.ContainsFunc(instances, func(i *catalog.Instance) bool { return i.TagOverride }) {
		entry.TagOrder = ""
		return []Service{entry}
	}
	var entries []Service
	for _, shape := range shapes {
		entry.Tags = &shape
		entries = append(entries, entry)
	}
	return entries
}

// shapes gives the different lists of tag patterns that the instances have.
func (d *describer) shapes(instances []*catalog.Instance) [][]string {
	var lists [][]string
	for _, i := range instances {
		lists = append(lists, i.Tags)
	}
	lists = distinctBy(lists, slices.Clone)
	// A key whose value differs between instances, as in site=a and site=b, takes any value.
	values, varies := map[string]string{}, map[string]bool{}
	for _, tags := range lists {
		own := map[string]string{}
		for _, tag := range tags {
			if key, value, paired := strings.Cut(tag, "="); paired {
				own[key] += value + "\x00"
			}
		}
		for key, value := range own {
			earlier, seen := values[key]
			values[key] = value
			if seen && earlier != value {
				varies[key] = true
			}
		}
	}
	for at, tags := range lists {
		lists[at] = make([]string, len(tags))
		for n, tag := range tags {
			lists[at][n] = d.pattern("tags", tag)
			key, value, paired := strings.Cut(tag, "=")
			// What comes before the = may be part of a credential, as in https://user:pass=word@host.
			isUnsteady := varies[key] || fleeting(key, value)
			if paired && isUnsteady && strings.HasPrefix(lists[at][n], key+"=") {
				lists[at][n] = checked(key+"="+anyText, tag)
			} else if !paired && fleeting("", tag) {
				lists[at][n] = anyText
			}
		}
	}
	lists = distinctBy(lists, slices.Clone)
	if len(lists) <= maxEntries || slices.ContainsFunc(lists, func(tags []string) bool { return len(tags) != len(lists[0]) }) {
		return lists
	}
	for n := range lists[0] {
		if slices.ContainsFunc(lists, func(tags []string) bool { return tags[n] != lists[0][n] }) {
			lists[0][n] = anyText
		}
	}
	return lists[:1]
}

func distinctBy(lists [][]string, form func([]string) []string) (distinct [][]string) {
	seen := map[string]bool{}
	for at, list := range lists {
		if at > 0 && slices.Equal(list, lists[at-1]) {
			continue
		}
		if key := strings.Join(append(form(list), ""), "\x00"); !seen[key] {
			seen[key], distinct = true, append(distinct, list)
		}
	}
	return distinct
}

func fleeting(key, value string) bool {
	return fleetingKey().MatchString(key) || fleetingValue().MatchString(value)
}

// meta keeps what all instances agree on, and that a person rather than a writer chose.
func (d *describer) meta(instances []*catalog.Instance) map[string]string {
	meta := map[string]string{}
	for key, value := range instances[0].Meta {
		differs := func(i *catalog.Instance) bool { other, has := i.Meta[key]; return !has || other != value }
		pattern := d.pattern("meta."+key, value)
		byWriter := strings.HasPrefix(key, "external-") || key == "managed-by" || key == "synthetic-node"
		isLasting := pattern == secretText || !fleeting(key, value)
		if !byWriter && isLasting && !slices.ContainsFunc(instances, differs) {
			meta[key] = pattern
		}
	}
	return meta
}

// sidecar describes the proxies as part of their service's entry, or gives nil if they need entries of their own.
func (d *describer) sidecar(parent Service, proxies []*catalog.Instance) *Sidecar {
	entries := d.entries(proxies)
	own := entries[0]
	hasOwnOrder := own.TagOrder != "" && parent.TagOrder == ""
	wouldInheritTags := own.Tags == nil && parent.Tags != nil
	wouldInheritMeta := len(own.Meta) == 0 && len(parent.Meta) > 0
	if len(entries) > 1 || hasOwnOrder || wouldInheritTags || wouldInheritMeta {
		return nil
	}
	sidecar := &Sidecar{}
	if parent.Tags == nil || !slices.Equal(*own.Tags, *parent.Tags) {
		sidecar.Tags = own.Tags
	}
	if !maps.Equal(own.Meta, parent.Meta) {
		sidecar.Meta = own.Meta
	}
	return sidecar
}

// pattern gives the text that matches a live value, with its credentials left open.
func (d *describer) pattern(path, value string) string {
	key := [2]string{path, value}
	if _, done := d.patterns[key]; !done {
		d.patterns[key] = checked(d.masker.Field(d.owner, path, escaped(value)), value)
	}
	return d.patterns[key]
}

func escaped(value string) string {
	if spec.Template(value).Known() && spec.Template(value).String() == value {
		return value
	}
	return strings.ReplaceAll(value, "${", "$${")
}

// checked falls back on any text where a value's own dollar signs would change a pattern's meaning.
func checked(pattern, value string) string {
	if spec.Template(pattern).Match(value) {
		return pattern
	}
	return anyText
}
