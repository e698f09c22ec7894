package owner

import (
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// maxName is the longest text, in bytes, that is taken for a team's name.
const maxName = 128

// naming is a name that an instance or a spec gives its owner, with the field and the whole text that it comes from.
type naming struct{ name, field, text string }

// namingIn tries each key in the meta, and then in the tags.
func namingIn(keys []string, meta map[string]string, tags []string) naming {
	for _, key := range keys {
		if name := strings.TrimSpace(meta[key]); name != "" {
			return naming{name, "meta." + key, meta[key]}
		}
		for _, tag := range tags {
			if tagKey, value, _ := strings.Cut(tag, "="); tagKey == key && strings.TrimSpace(value) != "" {
				return naming{strings.TrimSpace(value), "tags", tag}
			}
		}
	}
	return naming{}
}

// NamedIn gives the team that an instance names under one of the keys, or "".
func NamedIn(keys []string, i *catalog.Instance) string {
	return namingIn(keys, i.Meta, i.Tags).name
}

// isUsable is false for a credential, which must not reach a report or an alert as a name.
func (n naming) isUsable(service string, masker *secret.Masker) bool {
	return n.name != "" && len(n.name) <= maxName && masker.Field(service, n.field, n.text) == n.text
}

// namedByMost stays with the present owner in a tie, so that a rollout hands a service over once.
func (d *Directory) namedByMost(instances []*catalog.Instance, masker *secret.Masker) string {
	namings := map[naming]int{}
	for _, i := range instances {
		if n := namingIn(d.settings.Keys, i.Meta, i.Tags); n.name != "" {
			namings[n]++
		}
	}
	if len(namings) == 0 {
		return ""
	}
	key := instances[0].ServiceKey()
	votes := map[string]int{}
	for n, count := range namings {
		if n.isUsable(key.Name, masker) {
			votes[strings.ToValidUTF8(n.name, "?")] += count
		}
	}
	best := d.registered.get(key).Owner
	for _, name := range slices.Sorted(maps.Keys(votes)) {
		if votes[name] > votes[best] {
			best = name
		}
	}
	if votes[best] == 0 {
		return ""
	}
	return best
}

// learnSpecs is for a service that has never been seen, or whose instances have lost the key.
func (d *Directory) learnSpecs(e Evidence) {
	d.declared = index{}
	for _, set := range e.Specs {
		for _, service := range set.Services {
			key := catalog.ServiceKey{Scope: service.Scope, Name: service.Name.String()}
			n := namingIn(d.settings.Keys, d.knownMeta(service.Meta), knownTags(service.Tags))
			if d.declared.get(key).Owner == "" && n.isUsable(key.Name, e.Masker) {
				d.declared.put(key, Record{Owner: n.name})
			}
		}
	}
}

func (d *Directory) knownMeta(meta spec.Meta) map[string]string {
	known := map[string]string{}
	for _, key := range d.settings.Keys {
		if value := meta.Values[key]; value.Known() {
			known[key] = value.String()
		}
	}
	return known
}

func knownTags(tags *spec.Tags) (known []string) {
	if tags == nil {
		return nil
	}
	for _, tag := range tags.Items {
		if tag.Known() {
			known = append(known, tag.String())
		}
	}
	return known
}

// Hides reports a name that may come from a key which is masked now: no rule gives it, and no instance or spec names it under another key.
func (d *Directory) Hides(name string) bool {
	const probe = "any team"
	m := d.learnt.Masker
	isMasked := func(key string) bool { return m.Field("", "meta."+key, probe) != probe }
	if name == "" || m == nil || secret.HoldsMask(name) || !slices.ContainsFunc(d.settings.Keys, isMasked) {
		return false
	}
	isGiven := slices.ContainsFunc(d.settings.Rules, func(r Rule) bool { return r.Owner == name })
	return !isGiven && !d.registered.isNamedNow(name) && !d.declared.isNamedNow(name)
}

// forgetHidden is for the services that have gone, which cannot be asked again.
func (d *Directory) forgetHidden() {
	hides := map[string]bool{}
	var hidden []catalog.ServiceKey
	for name, scopes := range d.registered {
		for _, record := range scopes {
			if _, isJudged := hides[record.Owner]; !isJudged {
				hides[record.Owner] = d.Hides(record.Owner)
			}
			if hides[record.Owner] {
				hidden = append(hidden, catalog.ServiceKey{Scope: record.Scope, Name: name})
			}
		}
	}
	for _, key := range hidden {
		d.set(key, Record{})
	}
}
