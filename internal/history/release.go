package history

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
)

// maxLabels bounds the labels that name a release.
const maxLabels = 3

// ReleaseChange reads "version=1 to version=2", or is empty if tags and meta do not tell two groups' releases apart.
func ReleaseChange(before, after []*catalog.Holds) string {
	if len(before) == 0 || len(after) == 0 {
		return ""
	}
	old, current := releaseLabels(before), releaseLabels(after)
	only := func(own, others []string) string {
		labels := slices.DeleteFunc(slices.Clone(own), func(label string) bool {
			_, shared := slices.BinarySearch(others, label)
			return shared
		})
		if len(labels) > maxLabels {
			labels = append(labels[:maxLabels], "...")
		}
		return strings.Join(labels, " ")
	}
	from, to := only(old, current), only(current, old)
	if from == "" && to == "" {
		return ""
	}
	return cmp.Or(from, strings.Join(old, " "), "no version") + " to " + cmp.Or(to, strings.Join(current, " "), "no version")
}

func releaseLabels(group []*catalog.Holds) []string {
	type label struct {
		name, value string
		isMeta      bool
	}
	seen := map[label]bool{}
	for _, h := range group {
		for _, tag := range h.Tags {
			seen[label{name: tag}] = true
		}
		for key, value := range h.Meta {
			seen[label{key, value, true}] = true
		}
	}
	var labels []string
	for l := range seen {
		switch {
		case !catalog.NamesRelease(l.name):
		case l.isMeta:
			labels = append(labels, l.name+"="+l.value)
		default:
			labels = append(labels, l.name)
		}
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}
