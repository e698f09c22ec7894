package audit

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// difference is one way in which an instance is not as expected.
type difference struct {
	rule, field      string
	expected, actual catalog.Value
	// weight says how far off it is, for choosing between expectations.
	weight int
}

const fieldWeight = 2

func distance(differences []difference) (total int) {
	for _, d := range differences {
		total += d.weight
	}
	return total
}

// compareInstance allocates nothing for an instance that matches.
func compareInstance(e *spec.Service, i *catalog.Instance) []difference {
	differences := compareLabels(e, e.Tags, e.Meta, i)
	if len(differences) > 0 && e.Canary != nil {
		if asCanary := compareLabels(e, e.Canary.Tags, e.Canary.Meta, i); len(asCanary) == 0 {
			differences = nil
		}
	}
	field := func(name string, expected, actual catalog.Value) {
		differences = append(differences, difference{fieldDriftID, name, expected, actual, fieldWeight})
	}
	if e.Port != nil && *e.Port != i.Port {
		field("port", catalog.Number(*e.Port), catalog.Number(i.Port))
	}
	if e.Address != nil && !e.Address.Match(i.Address) {
		field("address", catalog.Text(e.Address.String()), catalog.Text(i.Address))
	}
	if e.Kind != nil && *e.Kind != i.Kind {
		field("kind", catalog.Text(*e.Kind), catalog.Text(i.Kind))
	}
	if e.Weights != nil && e.Weights.Passing != i.Weights.Passing {
		field("weights.passing", catalog.Number(e.Weights.Passing), catalog.Number(i.Weights.Passing))
	}
	if e.Weights != nil && e.Weights.Warning != i.Weights.Warning {
		field("weights.warning", catalog.Number(e.Weights.Warning), catalog.Number(i.Weights.Warning))
	}
	if e.TagOverride != nil && *e.TagOverride != i.TagOverride {
		field("enable_tag_override", catalog.Bool(*e.TagOverride), catalog.Bool(i.TagOverride))
	}
	if e.Upstreams != nil {
		if live := i.UpstreamNames(); mismatches(e.Upstreams, live) > 0 {
			field("upstreams", catalog.List(slices.Sorted(slices.Values(patternTexts(e.Upstreams.Items)))), catalog.List(live))
		}
	}
	if len(e.Checks) > 0 && pairs(len(e.Checks), len(i.Checks), func(want, have int) bool { return checkFits(e.Checks[want], i.Checks[have]) }) < len(e.Checks) {
		differences = append(differences, checksDifference(e.Checks, i.Checks))
	}
	return differences
}

func compareLabels(e *spec.Service, tags *spec.Tags, meta spec.Meta, i *catalog.Instance) (differences []difference) {
	// Under tag override, others may set the tags.
	if tags != nil && (e.TagOverride == nil || !*e.TagOverride) {
		live := i.Tags
		if len(e.Roles) > 0 {
			isRole := func(tag string) bool { _, role := e.Roles[tag]; return role }
			live = slices.DeleteFunc(slices.Clone(live), isRole)
			tags = &spec.Tags{Ordered: tags.Ordered, Open: tags.Open, Items: slices.DeleteFunc(slices.Clone(tags.Items), func(p spec.Pattern) bool { return isRole(p.String()) })}
		}
		if !inOrder(tags, live) {
			d := difference{tagOrderID, "tags", catalog.List(patternTexts(tags.Items)), catalog.List(live), 1}
			if off := mismatches(tags, live); off > 0 {
				d.rule, d.weight = tagDriftID, fieldWeight+off
			}
			if d.rule == tagDriftID || tags.Ordered {
				differences = append(differences, d)
			}
		}
	}
	return append(differences, compareMeta(meta, i.Meta)...)
}

// addedByWriters reports a meta key that a writer or Consul sets by itself.
func addedByWriters(key string) bool {
	return key == "external-source" || strings.HasPrefix(key, "consul-")
}

func compareMeta(want spec.Meta, have map[string]string) (differences []difference) {
	present := 0
	for key, pattern := range want.Values {
		value, found := have[key]
		if found {
			present++
		}
		if !found || !pattern.Match(value) {
			differences = append(differences, difference{metaDriftID, "meta." + key, catalog.Text(pattern.String()), catalog.Lookup(have, key), fieldWeight})
		}
	}
	if want.Closed && len(have) > present {
		for key, value := range have {
			if _, declared := want.Values[key]; !declared && !addedByWriters(key) {
				differences = append(differences, difference{metaDriftID, "meta." + key, catalog.Value{}, catalog.Text(value), fieldWeight})
			}
		}
	}
	return differences
}

// inOrder reports whether the live tags are the expected ones in their order, with others between if the list is open.
func inOrder(want *spec.Tags, live []string) bool {
	if !want.Open && len(live) != len(want.Items) {
		return false
	}
	next := 0
	for _, tag := range live {
		if next < len(want.Items) && want.Items[next].Match(tag) {
			next++
		}
	}
	return next == len(want.Items)
}

// mismatches counts the items that are lacking or extra, whatever their order.
func mismatches(want *spec.Tags, live []string) int {
	left := make(map[string]int, len(live))
	for _, tag := range live {
		left[tag]++
	}
	paired := 0
	var patterns []spec.Pattern
	for _, item := range want.Items {
		if !item.Known() {
			patterns = append(patterns, item)
		} else if left[item.String()] > 0 {
			left[item.String()]--
			paired++
		}
	}
	var rest []string
	for _, tag := range live {
		if left[tag] > 0 {
			left[tag]--
			rest = append(rest, tag)
		}
	}
	paired += pairs(len(patterns), len(rest), func(want, have int) bool { return patterns[want].Match(rest[have]) })
	if want.Open {
		return len(want.Items) - paired
	}
	return len(want.Items) + len(live) - 2*paired
}

// pairs gives the size of the largest one-to-one pairing of wanted with present things.
func pairs(wanted, present int, fits func(want, have int) bool) (paired int) {
	partner, triedBy := make([]int, present), make([]int, present)
	var place func(want, round int) bool
	place = func(want, round int) bool {
		for have := range present {
			if partner[have] == 0 && fits(want, have) {
				partner[have] = want + 1
				return true
			}
		}
		for have := range present {
			if triedBy[have] != round && partner[have] != 0 && fits(want, have) {
				if triedBy[have] = round; place(partner[have]-1, round) {
					partner[have] = want + 1
					return true
				}
			}
		}
		return false
	}
	for want := range wanted {
		if place(want, want+1) {
			paired++
		}
	}
	return paired
}

func checkFits(want spec.Check, have catalog.Check) bool {
	return !have.IsMaintenance() && (want.ID == nil || want.ID.Match(have.ID)) && (want.Name == nil || want.Name.Match(have.Name))
}

func checksDifference(want []spec.Check, have []catalog.Check) difference {
	byName := slices.ContainsFunc(want, func(c spec.Check) bool { return c.ID == nil })
	var expected, actual []string
	for _, c := range want {
		switch {
		case c.Name != nil && (byName || c.ID == nil):
			expected = append(expected, c.Name.String())
		case c.ID != nil:
			expected = append(expected, c.ID.String())
		default:
			expected = append(expected, spec.Unknown("any").String())
		}
	}
	for _, c := range have {
		if byName {
			actual = append(actual, c.Name)
		} else {
			actual = append(actual, c.ID)
		}
	}
	return difference{checkDriftID, "checks", catalog.List(expected), catalog.List(actual), fieldWeight}
}

func patternTexts(patterns []spec.Pattern) []string {
	texts := make([]string, len(patterns))
	for at, p := range patterns {
		texts[at] = p.String()
	}
	return texts
}
