package match

import (
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// DifferenceKind tells the ways in which an instance can be other than expected.
type DifferenceKind int

// The kinds.
const (
	FieldDiffers DifferenceKind = iota
	TagsDiffer
	TagsReordered
	MetaDiffers
	CheckAbsent
)

// Difference is one way in which an instance is not as expected.
type Difference struct {
	Kind             DifferenceKind
	Field            string
	Expected, Actual catalog.Value
	// Wanted is the expected list, where the field is one.
	Wanted *spec.Tags
	// weight says how far off it is, for choosing between expectations.
	weight int
}

func differenceIn(kind DifferenceKind, field string, expected, actual catalog.Value) Difference {
	return Difference{Kind: kind, Field: field, Expected: expected, Actual: actual, weight: fieldWeight}
}

const fieldWeight = 2

func distance(differences []Difference) (total int) {
	for _, d := range differences {
		total += d.weight
	}
	return total
}

// compareInstance allocates nothing for an instance that matches, unless it is a proxy.
func compareInstance(e *spec.Service, i *catalog.Instance) []Difference {
	differences := compareLabels(e, e.Tags, e.Meta, i)
	if len(differences) > 0 && e.Canary != nil {
		if asCanary := compareLabels(e, e.Canary.Tags, e.Canary.Meta, i); len(asCanary) == 0 {
			differences = nil
		}
	}
	field := func(name string, expected, actual catalog.Value) {
		differences = append(differences, differenceIn(FieldDiffers, name, expected, actual))
	}
	if e.Port != nil && *e.Port != i.Port && !i.Translated {
		field("port", catalog.Number(*e.Port), catalog.Number(i.Port))
	}
	if !hasPorts(e.Ports, i.Ports) {
		field(catalog.FieldPorts, catalog.List(catalog.PortNames(e.Ports)), catalog.List(catalog.PortNames(i.Ports)))
	}
	if e.Address != nil && !e.Address.Match(i.Address) && !i.Translated {
		field("address", catalog.Text(e.Address.String()), catalog.Text(i.Address))
	}
	if e.Kind != nil && *e.Kind != i.Kind {
		field("kind", catalog.Text(*e.Kind), catalog.Text(i.Kind))
	}
	if e.Weights != nil && e.Weights.Passing != i.Weights.Passing {
		field("weights.passing", catalog.Number(int(e.Weights.Passing)), catalog.Number(int(i.Weights.Passing)))
	}
	if e.Weights != nil && e.Weights.Warning != i.Weights.Warning {
		field("weights.warning", catalog.Number(int(e.Weights.Warning)), catalog.Number(int(i.Weights.Warning)))
	}
	if e.TagOverride != nil && *e.TagOverride != i.TagOverride {
		field("enable_tag_override", catalog.Bool(*e.TagOverride), catalog.Bool(i.TagOverride))
	}
	if e.Native != nil && *e.Native != i.Native {
		field(catalog.FieldNative, catalog.Bool(*e.Native), catalog.Bool(i.Native))
	}
	differences = append(differences, compareProxy(e.Proxy, i)...)
	if len(e.Checks) > 0 && !hasChecks(e.Checks, i.Checks) {
		differences = append(differences, checksDifference(e.Checks, i.Checks))
	}
	return differences
}

func hasPorts(want, have map[string]int) bool {
	if len(want) == 0 {
		return want == nil || len(have) <= 1
	}
	return maps.Equal(want, have)
}

func listDifference(kind DifferenceKind, field string, want *spec.Tags, have []string) Difference {
	d := differenceIn(kind, field, catalog.List(PatternTexts(want.Items)), catalog.List(have))
	d.Wanted = want
	return d
}

func compareLabels(e *spec.Service, tags *spec.Tags, meta spec.Meta, i *catalog.Instance) []Difference {
	// Under tag override, others may set the tags.
	if tags == nil || overridesTags(e) {
		return CompareMeta(meta, i.Meta)
	}
	live := i.Tags
	if len(e.Roles) > 0 {
		isRole := func(tag string) bool { _, role := e.Roles[tag]; return role }
		live = slices.DeleteFunc(slices.Clone(live), isRole)
		items := slices.DeleteFunc(slices.Clone(tags.Items), func(p spec.Pattern) bool { return isRole(p.String()) })
		tags = &spec.Tags{Items: items, Ordered: tags.Ordered, Open: tags.Open}
	}
	return append(compareTags(tags, live), CompareMeta(meta, i.Meta)...)
}

func compareTags(want *spec.Tags, live []string) []Difference {
	if InOrder(want, live) {
		return nil
	}
	if off := Mismatches(want, live); off > 0 {
		d := listDifference(TagsDiffer, "tags", want, live)
		d.weight += off
		return []Difference{d}
	}
	if !want.Ordered {
		return nil
	}
	d := listDifference(TagsReordered, "tags", want, live)
	d.weight = 1
	return []Difference{d}
}

// addedByWriters reports a meta key that a writer or Consul sets by itself.
func addedByWriters(key string) bool {
	return key == "external-source" || strings.HasPrefix(key, "consul-")
}

// CompareMeta compares the meta of an instance or a node.
func CompareMeta(want spec.Meta, have map[string]string) (differences []Difference) {
	present := 0
	for key, pattern := range want.Values {
		value, found := have[key]
		if found {
			present++
		}
		if !found || !pattern.Match(value) {
			differences = append(differences, differenceIn(MetaDiffers, "meta."+key, catalog.Text(pattern.String()), catalog.Lookup(have, key)))
		}
	}
	if want.Closed && len(have) > present {
		for key, value := range have {
			if _, declared := want.Values[key]; !declared && !addedByWriters(key) {
				differences = append(differences, differenceIn(MetaDiffers, "meta."+key, catalog.Value{}, catalog.Text(value)))
			}
		}
	}
	return differences
}

func hasChecks(wanted []spec.Check, present []catalog.Check) bool {
	return pairs(len(wanted), len(present), func(want, have int) bool { return checkFits(wanted[want], present[have]) }) == len(wanted)
}

func checkFits(want spec.Check, have catalog.Check) bool {
	idFits := want.ID == nil || want.ID.Match(have.ID)
	nameFits := want.Name == nil || want.Name.Match(have.Name)
	return idFits && nameFits && !have.IsMaintenance()
}

func checksDifference(want []spec.Check, have []catalog.Check) Difference {
	byName := slices.ContainsFunc(want, func(c spec.Check) bool { return c.ID == nil })
	var expected, actual []string
	for _, c := range want {
		switch {
		case c.Name != nil && byName, c.Name != nil && c.ID == nil:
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
	return differenceIn(CheckAbsent, "checks", catalog.List(expected), catalog.List(actual))
}

// Fits reports whether an instance is all that an expectation asks for.
func Fits(e *spec.Service, i *catalog.Instance) bool { return len(compareInstance(e, i)) == 0 }
